//! Syncing the directory from a real slapd, beside `ldapsearch` fetching the same.

use std::fs::{self, File};
use std::io::{BufWriter, Write};

use rig::slapd::{SUFFIX, Slapd, TREE};
use rig::{Run, sh};

/// One search for each map. The sync also asks for lasting ids and more kinds of lock.
const SEARCHES: [(&str, &str, &str); 4] = [
    (
        "users",
        "posixAccount",
        "uid objectSid primaryGroupID userAccountControl accountExpires uidNumber gidNumber sambaSID loginShell gecos cn fullName unixHomeDirectory homeDirectory",
    ),
    ("groups", "posixGroup", "cn uid gidNumber objectSid sambaSID memberUid"),
    (
        "users",
        "posixAccount",
        "shadowLastChange shadowMin shadowMax shadowWarning shadowInactive shadowExpire shadowFlag userPassword pwdLastSet",
    ),
    ("users", "posixAccount", "sshPublicKey"),
];

/// Serves the texts in `folder` as LDAP entries.
pub fn serve(folder: &str, users: u32) -> Slapd {
    serve_on(folder, port(users), "")
}

pub fn serve_on(folder: &str, port: u16, settings: &str) -> Slapd {
    let text = |map: &str| fs::read_to_string(format!("{folder}/{map}.cache")).unwrap();
    let mut ldif = BufWriter::new(File::create(format!("{folder}/data.ldif")).unwrap());
    write!(ldif, "{TREE}").unwrap();
    for (line, keys) in text("passwd").lines().zip(text("sshkey").lines()) {
        let [name, _, uid, gid, gecos, home, shell] = line.split(':').collect::<Vec<_>>()[..]
        else {
            panic!("{line}")
        };
        let keys: String = keys
            .split('\'')
            .skip(1)
            .step_by(2)
            .map(|key| format!("sshPublicKey: {key}\n"))
            .collect();
        writeln!(
            ldif,
            "dn: uid={name},ou=users,{SUFFIX}\nobjectClass: account\nobjectClass: posixAccount\nobjectClass: ldapPublicKey\n\
             uid: {name}\ncn: {gecos}\nuidNumber: {uid}\ngidNumber: {gid}\nhomeDirectory: {home}\nloginShell: {shell}\n{keys}"
        )
        .unwrap();
    }
    for line in text("group").lines() {
        let [name, _, gid, members] = line.split(':').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let members: String =
            members.split_terminator(',').map(|member| format!("memberUid: {member}\n")).collect();
        writeln!(ldif, "dn: cn={name},ou=groups,{SUFFIX}\nobjectClass: posixGroup\ncn: {name}\ngidNumber: {gid}\n{members}").unwrap();
    }
    ldif.flush().unwrap();
    Slapd::serve(folder, &format!("sizelimit unlimited\n{settings}"), port)
}

pub fn sync(users: u32) {
    fs::write("/etc/nsscache.conf", Slapd::config(&uri(users))).unwrap();
    sh("exec nsscachectl sync").ok();
}

/// Our members and lines are sorted, so the bytes are the same only in number.
pub fn check_and_remove_maps() {
    sh("for map in passwd group shadow sshkey; do
            [ $(wc -c </etc/$map.cache) = $(wc -c </etc/nsscache/$map.cache) ]
        done; rm -r /etc/nsscache")
    .ok();
}

pub fn ldapsearch(uri: &str) {
    for (unit, class, attributes) in SEARCHES {
        let search =
            format!("-H {uri} -b ou={unit},{SUFFIX} -s one objectClass={class} {attributes}");
        sh(&format!(
            "exec ldapsearch -x -LLL -o ldif-wrap=no -E pr=1000/noprompt {search} >/dev/null"
        ))
        .ok();
    }
}

pub fn port(users: u32) -> u16 {
    3890 + users.ilog10() as u16
}

pub fn uri(users: u32) -> String {
    format!("ldap://127.0.0.1:{}", port(users))
}
