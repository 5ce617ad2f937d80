//! What 100 login rules add to the key command, and what ten times as large a policy costs.

use std::fs;
use std::process::Command;

use rig::{Run, sh};

use crate::data::Directory;
use crate::sampling::timed;
use crate::work::Work;

const RULES: &str = "/etc/nsscache/.nsscache-login";
const PUT_ASIDE: &str = "/etc/.put-aside";

/// Half of them name groups. Only `everyone` admits every user, and none refuses one.
pub fn apply(users: u32) {
    let four = |n: u32| {
        let group = if n == 0 { "everyone".into() } else { format!("team{n}") };
        [
            rule("group", group, true),
            rule("group", format!("former{n}"), false),
            rule("user", Directory::name(n), true),
            rule("user", Directory::name(users + n), false),
        ]
    };
    fs::create_dir("/etc/policy").unwrap();
    fs::write("/etc/policy/site.toml", (0..25).flat_map(four).collect::<String>()).unwrap();
    sh("nsscachectl policy apply --from /etc/policy").ok();
    assert_eq!(fs::read_to_string(RULES).unwrap().matches("site.toml").count(), 100);
    fs::rename(RULES, PUT_ASIDE).unwrap();
}

/// Its time with the rules, over its time without.
pub fn ratio(mut time: impl FnMut() -> f64) -> f64 {
    let without = time();
    fs::rename(PUT_ASIDE, RULES).unwrap();
    let with = time();
    fs::rename(RULES, PUT_ASIDE).unwrap();
    with / without
}

fn rule(kind: &str, name: String, allow: bool) -> String {
    format!("[[login]]\n{kind} = '{name}'\nallow = {allow}\n")
}

pub fn growth(work: Work) -> f64 {
    cost(work, 10_000) / cost(work, 1_000)
}

/// In a folder of its own, with one user whom only the last rule admits.
fn cost(work: Work, count: u32) -> f64 {
    let place = "/etc/growth";
    sh(&format!("rm -rf {place}; mkdir {place}")).ok();
    let write = |name: &str, text: String| fs::write(format!("{place}/{name}"), text).unwrap();
    let run = |program, words: &[&str]| {
        timed(|| {
            Command::new(program).args(words).current_dir(place).env("NSSCACHE_DIR", place).ok()
        })
    };
    write("passwd.cache", "ann:x:20000:20000::/:/bin/sh\n".into());
    write("group.cache", "lab:x:20000:\n".into());
    write("sshkey.cache", "ann:ssh-ed25519 AAAA\n".into());
    let users = (0..count).map(|n| rule("user", format!("nobody{n}"), true));
    match work {
        Work::MoreRules => write("site.toml", users.collect()),
        Work::MoreItems => users.zip(0..).for_each(|(rule, n)| write(&format!("{n}.toml"), rule)),
        _ => {
            let teams = (0..count).map(|n| format!("team{n} (-,a{n},)\n"));
            let projects = (0..count / 10).map(|n| format!("project{n} staff\n"));
            let staff = String::from_iter((0..count).map(|n| format!(" team{n}")));
            write(
                "netgroup.cache",
                teams.chain(projects).chain([format!("staff{staff}\nz (-,ann,)\n")]).collect(),
            );
            let names = (0..count / 10).map(|n| format!("project{n}")).chain(["z".into()]);
            write("site.toml", names.map(|name| rule("netgroup", name, true)).collect());
        }
    }

    run("nsscachectl", &["index", "--dir", place]);
    let (applying, _) = run("nsscachectl", &["policy", "apply", "--from", ".", "--dir", place]);
    if work != Work::MoreNetgroups {
        return applying;
    }
    let (nanos, keys) = run("nsscache-authkeys", &["ann"]);
    assert_eq!(keys, "ssh-ed25519 AAAA\n");
    nanos
}
