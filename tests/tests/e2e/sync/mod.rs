//! `nsscachectl sync`, against real servers.

mod active_directory;
mod bounds;
mod cloud;
mod command_line;
mod entra;
mod entries;
mod follow;
mod holds;
mod ldap;
mod ledger;
mod local_accounts;
mod locks;
mod logins;
mod members;
mod merge;
mod monitoring;
mod more_maps;
mod proxy;
mod runs;
mod saved_files;
mod scim;
mod shadow;
mod sources;

use std::collections::BTreeMap;
use std::fs;

use rig::slapd::{Slapd, TREE};
use rig::{Ran, Run, sh};

use crate::machine::{ctl, json};

/// Writes `/etc/nsscache.conf`. A `key = value` line of `changes` replaces the last line of that
/// key, or else joins `[DEFAULT]`.
pub fn configure(base: &str, changes: &str) {
    let mut lines: Vec<_> = base.lines().collect();
    for change in changes.lines() {
        let key = |line: &str| line.split(" =").next().map(String::from);
        match lines.iter().rposition(|line| key(line) == key(change)) {
            Some(at) => lines[at] = change,
            None => lines
                .insert(lines.iter().position(|line| *line == "[DEFAULT]").unwrap() + 1, change),
        }
    }
    fs::write("/etc/nsscache.conf", lines.join("\n")).unwrap();
}

/// Installs the product, and has it sync from a slapd with these entries.
fn serve(entries: &str) -> Slapd {
    rig::node::install();
    let slapd = Slapd::start(&[TREE, entries].concat(), "sizelimit unlimited");
    configure(&Slapd::config(&slapd.uri), "");
    slapd
}

fn write_secret(secret: &str) {
    sh("umask 77; printf %s \"$secret\" >/etc/nsscache.secret").env("secret", secret).ok();
}

/// The warnings of a run that has to succeed.
#[track_caller]
fn sync() -> String {
    let ran = ctl(&["sync"]).run();
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.stderr
}

/// Runs `command`, and kills it as it starts that rename, counted from 1. Says whether it got there.
pub fn killed_at_rename(number: u32, command: &str) -> bool {
    let calls = "?rename,?renameat,renameat2";
    let inject = format!("-e trace={calls} -e inject={calls}:signal=KILL:when={number}");
    let ran = sh(&format!("exec strace -o /dev/null {inject} {command}")).run();
    assert!(matches!(ran.code, Some(0) | None), "{ran:?}");
    ran.code.is_none()
}

fn text(map: &str) -> String {
    fs::read_to_string(format!("/etc/nsscache/{map}.cache")).unwrap()
}

/// Every map, index, draft and timestamp, with its inode and content.
fn files() -> String {
    sh("find /etc/nsscache /var/lib/nsscache -type f ! -name .nsscache-sync ! -name '*-reserve' -printf '%i ' -exec cksum {} ';' | sort").run().stdout
}

#[track_caller]
fn assert_fails_unchanged(cause: &str) -> Ran {
    let before = files();
    let ran = ctl(&["sync"]).run();
    assert!(ran.code == Some(1) && ran.stderr.contains(cause), "no {cause:?} in {ran:?}");
    // A run that holds something notes that, and goes on with the indexes and timestamps.
    let is_held =
        ["all else has gone out", "stays as it was"].iter().any(|it| ran.stderr.contains(it));
    let counted = |all: String| {
        Vec::from_iter(all.lines().filter(|it| !is_held || it.ends_with(".cache"))).join("\n")
    };
    assert_eq!(counted(files()), counted(before), "{cause}");
    ran
}

/// A posixAccount under `ou=users`, with more attributes.
pub fn user(rdn: &str, name: &str, uid: u32, more: &str) -> String {
    let base64 = |text: &str| data_encoding::BASE64.encode(text.as_bytes());
    let home = if more.contains("homeDirectory") { "" } else { "homeDirectory: /nonexistent\n" };
    let gid = if more.contains("gidNumber") { "" } else { "gidNumber: 10000\n" };
    let cn = rdn.strip_prefix("cn=").unwrap_or("User").replace('\\', "");
    format!(
        "dn: {rdn},ou=users,dc=example,dc=local\nobjectClass: account\nobjectClass: posixAccount\n\
         objectClass: extensibleObject\ncn: {cn}\nuid:: {}\nuidNumber: {uid}\n{gid}{home}{more}\n",
        base64(name)
    )
}

pub fn group(name: &str, gid: u32, more: &str) -> String {
    format!(
        "dn: cn={name},ou=groups,dc=example,dc=local\nobjectClass: posixGroup\nobjectClass: extensibleObject\ncn: {name}\ngidNumber: {gid}\n{more}\n"
    )
}

/// The primary group of every [`user`].
pub fn lab(members: &[&str]) -> String {
    group("lab", 10_000, &members.iter().map(|it| format!("memberUid: {it}\n")).collect::<String>())
}

/// The first line of a change to a [`user`].
fn dn(rdn: &str) -> String {
    format!("dn: {rdn},ou=users,dc=example,dc=local\n")
}

/// An empty value removes the attribute.
pub fn replacing(rdn: &str, attribute: &str, value: &str) -> String {
    let value = if value.is_empty() { String::new() } else { format!("{attribute}: {value}\n") };
    format!("{}changetype: modify\nreplace: {attribute}\n{value}\n", dn(rdn))
}

/// Some of [`many_users`].
pub fn delete(slapd: &Slapd, users: std::ops::Range<u32>) {
    slapd.modify(
        &users.map(|n| dn(&format!("uid=u{n}")) + "changetype: delete\n\n").collect::<String>(),
    );
}

pub fn many_users(count: u32) -> String {
    (0..count).map(|n| user(&format!("uid=u{n}"), &format!("u{n}"), 20_000 + n, "")).collect()
}

/// The lines of a sample's map by name, and ours.
fn lines_by_name(text: &str) -> BTreeMap<String, String> {
    text.lines().map(|line| (line.split(':').next().unwrap().into(), line.into())).collect()
}

/// Holds our files to a sample's, but for the lines in `fixed`, where a bare name means none.
/// Keys are compared by what the key command prints.
fn assert_matches_sample(name: &str, fixed: &[(&str, &str, &str)]) {
    let theirs = rig::Site::empty().filled_from(&rig::sample(name));
    let fixes = |map: &'static str| {
        fixed.iter().filter(move |fix| (fix.0, fix.1) == (name, map)).map(|fix| fix.2)
    };
    for map in ["passwd", "group", "shadow"] {
        let mut expected = lines_by_name(&fs::read_to_string(theirs.text(map)).unwrap());
        expected.extend(fixes(map).flat_map(lines_by_name));
        let expected: String = expected
            .into_values()
            .filter(|line| line.contains(':'))
            .map(|line| line + "\n")
            .collect();
        assert_eq!(text(map), expected, "{map} of {name}");
    }
    for user in lines_by_name(&text("passwd")).into_keys() {
        let expected = if fixes("sshkey").any(|keyless| keyless == user) {
            String::new()
        } else {
            theirs.authkeys(&[&user]).ok()
        };
        assert_eq!(
            sh("nsscache-authkeys $user").env("user", &user).ok(),
            expected,
            "{user} of {name}"
        );
    }
}

/// Takes nsscache's lock, as another run would.
pub fn try_to_lock(file: &fs::File) -> bool {
    use nix::{fcntl, libc};
    let whole =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 0, l_pid: 0 };
    fcntl::fcntl(file, fcntl::FcntlArg::F_SETLK(&whole)).is_ok()
}
