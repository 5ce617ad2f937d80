//! Sessions and Slurm's accounts, through real sshd, sudo and slurmdbd. Each node has its own pids.

mod accounts;
mod end;
mod on_revoke;

use std::fs;

use rig::node::{self, on_node};
use rig::ssh::{Connection, KeyPair, Sshd};
use rig::{Run, Site, sh, wait_until};

use crate::machine::{Syslog, ctl, reset_login_settings};

const ANN: u32 = 20_001;
const BOB: u32 = 20_002;

/// The maps of ann, bob and u3 to u39, whose uids end in their numbers.
struct Maps(Site);

impl Maps {
    fn names() -> impl Iterator<Item = (String, u32)> {
        let name = |number| {
            ["", "ann", "bob"]
                .get(number as usize)
                .map_or(format!("u{number}"), |it| it.to_string())
        };
        (1..40).map(move |number| (name(number), 20_000 + number))
    }

    fn write(key: &str) -> Self {
        let (site, each) =
            (Site::on_node("/etc/nsscache"), |line: &dyn Fn(String, u32) -> String| {
                String::from_iter(Self::names().map(|(name, uid)| line(name, uid) + "\n"))
            });
        site.write("passwd", each(&|name, uid| format!("{name}:x:{uid}:10000::/:/bin/sh")));
        site.write("shadow", each(&|name, _| format!("{name}:*:::::::")));
        site.write("sshkey", each(&|name, _| format!("{name}:{key}")));
        site.write("group", "lab:*:10000:\nadmins:*:10001:ann\n");
        site.write("shutout", "");
        Self(site)
    }

    /// Shuts out just those with these uids.
    fn lock(&self, uids: impl IntoIterator<Item = u32>) {
        let uids = Vec::from_iter(uids);
        let lines = Self::names()
            .filter(|it| uids.contains(&it.1))
            .map(|(name, uid)| format!("{name}:{uid}:\n"));
        self.0.write("shutout", String::from_iter(lines));
    }

    fn edit(&self, map: &str, change: &str) {
        self.0.write(
            map,
            sh("sed \"$change\" $text").env("change", change).env("text", self.0.text(map)).ok(),
        );
    }
}

/// An enabled node, on which ann may use sudo.
struct Host {
    maps: Maps,
    key: KeyPair,
    _sshd: Sshd,
}

impl Host {
    fn start() -> Self {
        node::install();
        reset_login_settings();
        let key = KeyPair::new("all");
        let maps = Maps::write(&key.line());
        if node::has_newer_programs() {
            sh("sed -i 's/^UsePAM.*/PerSourcePenalties no/' /etc/ssh/sshd_config").ok();
        }
        ctl(&["enable", "--sudo-group", "admins"]).ok();
        Self { maps, key, _sshd: Sshd::start() }
    }

    fn shell(&self, user: &str, script: &str) -> Connection {
        Connection::shell(user, &self.key, script)
    }
}

/// Each test's processes sleep for a number of seconds by which it knows them. Gives those that run.
fn sleepers() -> String {
    sh("pgrep -a -x sleep | awk '$3 > 700 && $3 < 9999 { print $3 }' | sort | xargs")
        .ok()
        .trim()
        .into()
}

#[track_caller]
fn wait_for_sleepers(expected: &str) {
    let start = std::time::Instant::now();
    wait_until(expected, || sleepers() == expected || start.elapsed().as_secs() > 20);
    assert_eq!(sleepers(), expected);
}

fn apply(item: &str) -> rig::Ran {
    fs::create_dir_all("/tmp/policy").unwrap();
    fs::write("/tmp/policy/site.toml", item).unwrap();
    ctl(&["policy", "apply", "--from", "/tmp/policy"]).run()
}
