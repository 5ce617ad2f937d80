//! Talking to OpenLDAP.

mod filters;
mod requests;
mod sasl;
mod tls;

use std::fs;
use std::net::TcpListener;

use rig::node::{self, on_node};
use rig::slapd::{ADMIN, PASSWORD, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, built, samples, sh};

use super::saved_files::save_secret;
use super::*;

/// One user and one group.
pub fn small_directory() -> String {
    [TREE, &many_users(1), &group("lab", 10_000, "")].concat()
}

/// Runs `script` in `/tmp`, where `new NAME OPTION...` makes `NAME.pem` and `NAME.key`. The CA
/// `ca` has signed `server` and `client`, and signs with the options in `$signed`.
pub fn make_certificates(script: &str) {
    let start = "curve=P-256
        new() {
            name=$1; shift
            openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:$curve -nodes -subj /CN=$name -keyout $name.key -out $name.pem \"$@\"
        }
        signed='-CA ca.pem -CAkey ca.key -addext basicConstraints=CA:FALSE'
        named='-addext subjectAltName=IP:127.0.0.1,IP:::1,DNS:server.test'
        new ca; new server $signed $named; new client $signed
        echo '127.0.0.1 server.test' >>/etc/hosts";
    sh(&format!("{start}\n{script}")).current_dir("/tmp").ok();
}

/// slapd's settings for one of those certificates.
fn serving(name: &str) -> String {
    format!("TLSCertificateFile /tmp/{name}.pem\nTLSCertificateKeyFile /tmp/{name}.key\n")
}

/// A first run, so that no guard and no earlier name has a say. Gives the users' names.
#[track_caller]
fn names_synced_anew() -> Vec<String> {
    let _ = fs::remove_dir_all("/etc/nsscache");
    ctl(&["sync", "--force-write"]).ok();
    lines_by_name(&text("passwd")).into_keys().collect()
}

#[track_caller]
fn assert_fails_at_once(cause: &str) {
    let ran = assert_fails_unchanged(cause);
    assert!(!ran.stderr.contains("trying again"), "{ran:?}");
}

/// Where we differ from what nsscache wrote.
const FIXED: &[(&str, &str, &str)] = &[
    ("gecos-colon-newline", "passwd", "colon:x:10070:10000:Ops  Night Shift:/home/colon:/bin/bash"),
    (
        "gecos-colon-newline",
        "passwd",
        "newline:x:10071:10000:Line One Line Two:/home/newline:/bin/bash",
    ),
    (
        "shadow-fields",
        "shadow",
        "mustchange:*:0::::::\nminusone:*:19000:::7:::\naged:*:19000:0:99999:7:::",
    ),
    ("ids", "passwd", "dupsecond"),
    ("ids", "shadow", "dupsecond"),
    ("ids", "group", "dupg2"),
];

#[test]
#[ignore = "needs root"]
fn the_samples_inputs_give_the_right_files() {
    on_node(|| {
        node::install();
        let inputs: Vec<_> =
            samples().into_iter().filter(|sample| sample.join("input.ldif").exists()).collect();
        assert_eq!(inputs.len(), 9);
        for sample in inputs {
            let slapd = Slapd::start(&fs::read_to_string(sample.join("input.ldif")).unwrap(), "");
            configure(&Slapd::config(&slapd.uri), "");
            sync();
            let name = sample.file_name().unwrap().to_str().unwrap();
            assert_matches_sample(name, FIXED);
            if name == "sshkeys" {
                let theirs =
                    lines_by_name(&fs::read_to_string(sample.join("sshkey.cache")).unwrap());
                for user in ["three", "opts", "apos", "utf", "nokeys"] {
                    assert_eq!(
                        lines_by_name(&text("sshkey"))[user],
                        theirs[user],
                        "spelt as Python does"
                    );
                }
            }
            fs::remove_dir_all("/etc/nsscache").unwrap();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn add_sync_log_in_delete_sync_refused() {
    let debians_module = built::downloaded("libnss-cache");
    on_node(|| {
        node::install();
        let key = KeyPair::new("ann");
        let slapd = Slapd::start(
            &[TREE, &many_users(1), &group("lab", 10_000, "memberUid: ann\nmemberUid: daemon\n")]
                .concat(),
            "",
        );
        let example =
            fs::read_to_string(built::project().join("deploy/examples/ldap.conf")).unwrap();
        configure(
            &example.replace("dc=com", "dc=local"),
            &format!("ldap_uri = {}\nldap_bind_dn = {ADMIN}", slapd.uri),
        );
        save_secret(format!("{PASSWORD}\n"));
        fs::write("/etc/passwd.cache.ixname", "ann\x005\0\n").unwrap();
        let sshd = Sshd::with_key_command("");

        slapd.modify(&user(
            "uid=ann",
            "ann",
            10_001,
            &format!("sshPublicKey: {}\nuserPassword: {{CRYPT}}$6$s$h\n", key.line()),
        ));
        assert_eq!(sync(), "");
        assert_eq!(sshd.login("ann", &key, "id -Gn").as_deref(), Some("lab\n"));
        assert_eq!(
            sh("getent shadow ann; stat -c %a /etc/shadow.cache /etc/shadow.cache.idx").ok(),
            "ann:$6$s$h:::::::\n640\n440\n"
        );
        let by_debians = "dpkg-deb -x $deb /tmp/c; LD_LIBRARY_PATH=$(echo /tmp/c/usr/lib/*) id ann";
        assert_eq!(
            sh(by_debians).env("deb", &debians_module).ok(),
            "uid=10001(ann) gid=10000(lab) groups=10000(lab)\n"
        );

        slapd.modify("dn: uid=ann,ou=users,dc=example,dc=local\nchangetype: delete\n");
        // The group still lists her, so the second run has to remember that she was a user.
        for _ in 0..2 {
            sync();
            assert_eq!(sshd.login("ann", &key, "true"), None);
            let with_her_name =
                sh("cd /etc; grep -l ann *.cache *.cache.idx | cut -d. -f1 | sort -u").ok();
            assert_eq!(with_her_name, "identity\nshutout\n");
            assert_eq!(sh("getent group lab").ok(), "lab:*:10000:daemon\n");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_search_is_paged_to_its_end_or_changes_nothing() {
    on_node(|| {
        node::install();
        let slapd =
            Slapd::start(&[TREE, &many_users(2_500), &group("lab", 10_000, "")].concat(), "");
        let silent = TcpListener::bind("127.0.0.1:0").unwrap();
        let silent = format!("ldap://{}", silent.local_addr().unwrap());
        let dropping = proxy::start(200_000, |_| None);
        let anonymous = Slapd::config(&slapd.uri);
        let admin = format!("{anonymous}ldap_bind_dn = {ADMIN}\nldap_bind_password = {PASSWORD}\n");

        configure(
            &admin,
            &format!(
                "ldap_timelimit = 3\nldap_uri = ldap://127.0.0.1:1, {dropping} {silent} {}",
                slapd.uri
            ),
        );
        assert!(sync().contains("trying the next server"));
        assert_eq!(text("passwd").lines().count(), 2_500);

        slapd.modify(&user("uid=new", "new", 30_000, ""));
        configure(&anonymous, "");
        assert_fails_unchanged("size limit");
        for (change, cause) in [
            (&*format!("ldap_uri = {dropping}"), "connection was lost"),
            (&format!("ldap_uri = {silent}\nldap_timelimit = 0.2"), "timed out"),
            ("ldap_uri = ldap://127.0.0.1:1", "trying again"),
            ("ldap_bind_password = hunter2", "invalid credentials"),
            ("ldap_bind_password =", "take us for anonymous"),
            ("ldap_base = ou=nowhere,dc=example,dc=local", "no such base"),
            ("ldap_base = dc=example,dc=local", "set ldap_scope = sub"),
            ("ldap_filter = (objectClass=user)", "uses Active Directory's classes"),
        ] {
            configure(&admin, change);
            assert!(!assert_fails_unchanged(cause).stderr.contains("hunter2"));
        }
        configure(&admin, "ldap_bind_password =\nldap_use_sasl = False\nldap_uri = ldap:///");
        ctl(&["sync"]).env("NSSCACHE_LDAP_BIND_PASSWORD", PASSWORD).ok();
        assert_eq!(text("passwd").lines().count(), 2_501);
    });
}
