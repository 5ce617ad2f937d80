//! What 100 login rules add to the key command.

use std::fs;

use rig::{Run, sh};

use crate::data::Directory;

const RULES: &str = "/etc/nsscache/.nsscache-login";
const PUT_ASIDE: &str = "/etc/.put-aside";

/// Half of them name groups. Only `everyone` admits every user, and none refuses one.
pub fn apply(users: u32) {
    let rule =
        |kind, name: String, allow| format!("[[login]]\n{kind} = '{name}'\nallow = {allow}\n");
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
