//! Publishing a signed feed and pulling it, through real nginx and MinIO. The protocol's own rules
//! are tested in `libs/delivery/src/feed/tests`.

mod ahead;
mod bucket;
mod fleet;
mod publishing;
mod pulling;
mod refusals;
mod trouble;

use std::fs;
use std::process::Command;

use rig::nginx::{self, Nginx};
use rig::node::{self, on_node};
use rig::{Ran, Run, sh, wait_until};
use serde_json::Value;

use crate::machine::{ctl, json};

const MAPS: [&str; 4] = ["passwd", "group", "shadow", "sshkey"];

/// Installs the product. `/srv/maps` gets the users `u0` and up, and `/srv/feed.key` is made.
fn set_up(users: u32) {
    node::install();
    node::tmpfs("/srv", "mode=755");
    sh("mkdir /srv/maps; ssh-keygen -q -t ed25519 -N '' -f /srv/feed.key").ok();
    write_users("/srv/maps", 0..users);
}

/// Each has a key line that does not compress, and is in `lab`.
fn write_users(folder: &str, users: std::ops::Range<u32>) {
    let each = |rest: &dyn Fn(u32) -> String| -> String {
        users.clone().map(|n| format!("u{n}:{}\n", rest(n))).collect()
    };
    let key = |n: u32| {
        let mut rng = fastrand::Rng::with_seed(n.into());
        format!("ssh-rsa {}", (0..200).map(|_| rng.alphanumeric()).collect::<String>())
    };
    let members = Vec::from_iter(users.clone().map(|n| format!("u{n}"))).join(",");
    let texts = [
        each(&|n| format!("x:{}:10000::/:/bin/sh", 20_000 + n)),
        format!("lab:*:10000:{members}\n"),
        each(&|_| "*:::::::".into()),
        each(&key),
    ];
    fs::create_dir_all(folder).unwrap();
    for (map, text) in MAPS.iter().zip(texts) {
        fs::write(format!("{folder}/{map}.cache"), text).unwrap();
    }
}

fn publish_command(flags: &str) -> String {
    let mut words = format!("nsscachectl publish {flags}");
    for (flag, usual) in [("--dir", "maps"), ("--feed", "feed"), ("--sign-key", "feed.key")] {
        if !flags.contains(flag) {
            words += &format!(" {flag} /srv/{usual}");
        }
    }
    words
}

fn publish(flags: &str) -> Command {
    sh(&format!("exec {}", publish_command(flags)))
}

/// Into `/etc/nsscache`, unless `arguments` name a folder.
fn pull(arguments: &str) -> Command {
    let trust = if arguments.contains("--trust") { "" } else { "--trust /srv/feed.key.pub" };
    sh(&format!("exec nsscachectl pull {arguments} {trust}"))
}

fn texts(folder: &str) -> [Option<String>; 4] {
    MAPS.map(|map| fs::read_to_string(format!("{folder}/{map}.cache")).ok())
}

#[track_caller]
fn assert_node_is_current() {
    assert!(texts("/etc/nsscache") == texts("/srv/maps"));
    assert_eq!(
        ctl(&["status"]).ok().matches(" current ").count(),
        texts("/srv/maps").iter().flatten().count()
    );
}

/// What a new node gets.
#[track_caller]
fn texts_in(source: &str) -> [Option<String>; 4] {
    let _ = fs::remove_dir_all("/tmp/new");
    pull(&format!("{source} --dir /tmp/new")).envs(rig::minio::VARIABLES).ok();
    texts("/tmp/new")
}

fn manifest() -> Value {
    serde_json::from_str(fs::read_to_string("/srv/feed/manifest").unwrap().lines().last().unwrap())
        .unwrap()
}

/// The path of the manifest's `snapshot` or `delta`.
fn file(kind: &str) -> String {
    let link = &manifest()[kind];
    format!("/srv/feed/files/{}-{}.{kind}", link["serial"], link["sha256"].as_str().unwrap())
}

/// Signs it as `ssh-keygen` does.
fn sign(manifest: &Value, key: &str, namespace: &str) {
    let script = "cd /srv/feed; printf '%s\\n' \"$line\" >/tmp/line
        ssh-keygen -q -Y sign -f $key -n $namespace </tmp/line | cat - /tmp/line >manifest";
    sh(script)
        .env("line", manifest.to_string())
        .envs([("key", key), ("namespace", namespace)])
        .ok();
}

/// Every file of the node, with its inode and content, but the record of its last pull and what a
/// full disk gives up.
fn node_files() -> String {
    sh("find /etc/nsscache -type f ! -name '*-sync*' ! -name '*-reserve' ! -name '*.idx' -printf '%i ' -exec cksum {} ';' | sort")
        .ok()
}

#[track_caller]
fn assert_pull_is_refused(arguments: &str, cause: &str) -> Ran {
    let (before, ran) = (node_files(), pull(arguments).envs(rig::minio::VARIABLES).run());
    assert!(ran.code == Some(1) && ran.stderr.contains(cause), "no {cause:?} in {ran:?}");
    assert_eq!(node_files(), before, "{cause}");
    let report = json(&mut ctl(&["status", "--json"]));
    assert!(report["problems"].to_string().contains(cause), "no {cause:?} in {report}");
    ran
}

/// Publishers with different maps, all at once and again and again. A node pulls meanwhile.
fn assert_rivals_leave_a_feed_that_works(place: &str) {
    let rivals = ["/srv/a", "/srv/b", "/srv/c"];
    (0..).zip(rivals).for_each(|(n, folder)| write_users(folder, n..100));
    let mut serial = 0;
    for _ in 0..6 {
        let start = |folder| {
            // Each reads its folder in its own second, and the later one would win outright.
            let mut rival = publish(&format!("--dir {folder} --feed {place} --force-write"));
            rival.envs(rig::minio::VARIABLES).stdout(std::process::Stdio::null()).in_background()
        };
        for mut rival in rivals.map(start) {
            assert!(rival.0.wait().unwrap().success());
            let pulled = pull(place).envs(rig::minio::VARIABLES).ok();
            assert!(rivals.map(texts).contains(&texts("/etc/nsscache")));
            serial = pulled.split(' ').nth(2).unwrap().parse().unwrap();
        }
        assert!(texts_in(place) == texts("/etc/nsscache"));
    }
    // In each round at least two find other texts than their own, and no serial is given twice.
    assert!(serial >= 13, "{serial}");
}
