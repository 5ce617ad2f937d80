//! Node policy, through real sshd, PAM and sudo.

mod doors;
mod feed;
mod items;
mod logins;
mod sudo;

use std::fs;
use std::process::Command;

use rig::node::{self, on_node};
use rig::ssh::{KeyPair, Sshd};
use rig::{Ran, Run, sh, wait_until};

use crate::machine::{Syslog, ctl, json, login_settings, reset_login_settings};

const ITEMS: &str = "/tmp/policy";

/// The hash of `secret`.
fn password_hash() -> String {
    sh("openssl passwd -6 secret").ok().trim().into()
}

/// In `admins` are ann, and cy by her primary group. bob is in `guests`. All have the key.
fn write_maps(folder: &str, key: &KeyPair) {
    let each = |rest: &str| ["ann", "bob", "cy"].map(|user| format!("{user}:{rest}\n")).concat();
    let passwd =
        "ann:x:20001:10000::/:/bin/sh\nbob:x:20002:10000::/:/bin/sh\ncy:x:20003:10001::/:/bin/sh\n";
    fs::create_dir_all(folder).unwrap();
    for (map, text) in [
        ("passwd", passwd.into()),
        ("group", "lab:*:10000:\nadmins:*:10001:ann\nguests:*:10002:bob\n".into()),
        ("shadow", each(&format!("{}:20000::::::", password_hash()))),
        ("sshkey", each(&key.line())),
    ] {
        fs::write(format!("{folder}/{map}.cache"), text).unwrap();
    }
}

/// Replaces all items.
fn write_items(folder: impl AsRef<std::path::Path>, items: &[(&str, &str)]) {
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir(&folder).unwrap();
    for (name, text) in items {
        fs::write(folder.as_ref().join(format!("{name}.toml")), text).unwrap();
    }
}

fn rule(kind: &str, name: &str, allow: bool) -> String {
    format!("[[login]]\n{kind} = \"{name}\"\nallow = {allow}\n")
}

fn try_to_apply(item: &str, flags: &str) -> Ran {
    write_items(ITEMS, &[("site", item)]);
    sh(&format!("nsscachectl policy apply --from {ITEMS} {flags}")).run()
}

/// Gives the warnings.
#[track_caller]
fn apply(item: &str) -> String {
    let ran = try_to_apply(item, "");
    assert_eq!(ran.code, Some(0), "{ran:?}");
    ran.stderr
}

/// A node that is enabled, with a local account `local`, and every way in through sshd.
struct SshHost {
    sshd: Sshd,
    listed: KeyPair,
    own: KeyPair,
    certified: KeyPair,
}

impl SshHost {
    fn start() -> Self {
        node::install();
        reset_login_settings();
        let [listed, own, certified, authority] =
            ["listed", "own", "certified", "ca"].map(KeyPair::new);
        write_maps("/etc/nsscache", &listed);
        authority.certify(&certified, "ann,bob,cy,local,root");
        let script = "useradd -M -d / -p \"$hash\" local; usermod -p \"$hash\" root; cd /etc/ssh; cp $own own; cp $ca ca
            printf '#!/bin/sh\\necho secret\\n' >/tmp/askpass; chmod +x /tmp/askpass
            sed -i 's/^PasswordAuthentication.*/PasswordAuthentication yes/' sshd_config
            printf 'AuthorizedKeysFile /etc/ssh/own\\nTrustedUserCAKeys /etc/ssh/ca\\nPermitRootLogin yes\\n' >>sshd_config
            [ -z \"$newer\" ] || sed -i 's/^UsePAM.*/PerSourcePenalties no/' sshd_config
            nsscachectl enable";
        let newer = if node::has_newer_programs() { "1" } else { "" };
        sh(script)
            .env("hash", password_hash())
            .env("newer", newer)
            .envs([("own", own.public()), ("ca", authority.public())])
            .ok();
        Self { sshd: Sshd::start(), listed, own, certified }
    }

    /// By the directory's key, her own, a certificate and a password.
    fn logins_of(&self, user: &str) -> [bool; 4] {
        let by_key = |key| self.sshd.login(user, key, "true").is_some();
        let mut ssh = Command::new("ssh");
        ssh.args(["-F", "none", "-oStrictHostKeyChecking=no", "-oUserKnownHostsFile=/dev/null"]);
        ssh.args(["-oPreferredAuthentications=password", "-oNumberOfPasswordPrompts=1"]);
        ssh.args(["-oKexAlgorithms=curve25519-sha256", "-l", user, "127.0.0.1", "true"]);
        let by_password =
            ssh.envs([("SSH_ASKPASS", "/tmp/askpass"), ("SSH_ASKPASS_REQUIRE", "force")]).run();
        [
            by_key(&self.listed),
            by_key(&self.own),
            by_key(&self.certified),
            by_password.code == Some(0),
        ]
    }

    /// Of ann, bob and cy. The key command and PAM have to agree.
    #[track_caller]
    fn assert_lets_in(&self, expected: &str) {
        let by = |key: &KeyPair| {
            let is_in = |user: &&str| self.sshd.login(user, key, "true").is_some();
            Vec::from_iter(["ann", "bob", "cy"].into_iter().filter(is_in)).join(" ")
        };
        assert_eq!((&*by(&self.own), &*with_keys()), (expected, expected));
    }
}

/// Those whose keys the key command prints.
fn with_keys() -> String {
    let has_keys = |user: &&str| {
        !sh(&format!("setpriv --reuid nobody nsscache-authkeys {user}")).ok().is_empty()
    };
    Vec::from_iter(["ann", "bob", "cy"].into_iter().filter(has_keys)).join(" ")
}

/// The login settings, and all beside the maps but the locks, the reserve and a record that has its own start.
fn everything() -> String {
    let find =
        "find /etc/nsscache -type f ! -name '*-lock' ! -name '*-reserve' ! -name '*-sessions-1'";
    login_settings() + &sh(&format!("{find} -exec cksum {{}} + | sort")).ok()
}
