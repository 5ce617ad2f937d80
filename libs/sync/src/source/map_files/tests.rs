//! What the files of a web server, S3 and Consul give.

use std::io::Read;

use anyhow::Result;
use data_encoding::BASE64;
use nsscache_common::Map;
use serde_json::json;

use super::download::unpack;
use super::{automount, fields, lines};
use crate::progress::Progress;
use crate::source::bounds::Bounds;
use crate::source::directory::Directory;
use crate::source::tests::{Warnings, config, error_of, member_list, text, user_line};

fn read(map: Map, content: &str) -> Result<Directory> {
    lines::read(map, content.as_bytes(), "file", &|_| ())
}

fn user_lines(directory: &Directory) -> Vec<String> {
    directory.users.iter().map(user_line).collect()
}

#[test]
fn lines_are_read_as_editors_save_them_and_a_repeated_name_is_another_entry() {
    let content = "\u{feff}ann:x:1:9:Ann:/h:/s\r\n# note\r\nann:$6$h:2:9:::\r\n";
    let found = read(Map::Passwd, content).unwrap();
    assert_eq!(user_lines(&found), ["ann:1:9:Ann:/h:/s", "ann:2:9:::"]);
    assert_eq!([0, 1].map(|at| text(&found.users[at].claim.origin)), ["ann", "ann:2"]);
    assert_eq!([0, 1].map(|at| found.users[at].password.is_some()), [false, true]);
    assert!(error_of(read(Map::Passwd, "a\0n\0n\0")).contains("UTF-16"));
}

#[test]
fn a_faulty_line_keeps_its_name_taken_and_a_faulty_shadow_line_still_counts() {
    let found = read(Map::Passwd, "bad:x:y:1:::\n<html>\n").unwrap();
    assert!(
        matches!(&found.users[..], [it] if *it.claim.name == *b"bad" && it.claim.fault.is_some())
    );
    let found = read(Map::Shadow, "ann:!:x::::::\nbob:!:1::::::\nbob:other:2::::::\n").unwrap();
    let last_changes =
        found.shadows.iter().map(|it| (text(&it.origin), it.numbers.map(|all| all[0])));
    assert_eq!(Vec::from_iter(last_changes), [("ann".into(), None), ("bob".into(), Some(Some(1)))]);
}

#[test]
fn a_file_of_garbage_does_not_fill_the_log() {
    let warnings = Warnings::default();
    lines::read(Map::Group, "x\n".repeat(500).as_bytes(), "file", &|it| warnings.warn(it)).unwrap();
    let warnings = warnings.text();
    assert!(warnings.starts_with("file:1: skipped: ") && warnings.lines().count() == 11);
    assert!(warnings.ends_with("file: 500 lines are skipped in all\n"));
}

#[test]
fn the_key_lines_of_one_name_add_up() {
    let found = read(Map::Sshkey, "ann:['a', 'b']\nbob:c\nann:d\n").unwrap();
    let keys = found.keys.iter().map(|it| Vec::from_iter(it.lines().map(text)).join(" "));
    assert_eq!(Vec::from_iter(keys), ["a b d", "c"]);
}

#[test]
fn an_automount_key_can_hold_blanks() {
    let mounts = automount::read(b"auto.a", b"# note\n\"a b\" -rw h:/x\nc\\ d  h:/y\n").unwrap();
    let pairs = mounts[1..].iter().map(|it| [&*it.name, it.value.as_deref().unwrap()].map(text));
    assert_eq!(Vec::from_iter(pairs), [["a b", "-rw h:/x"], ["c d", "h:/y"]]);
}

#[test]
fn s3_has_an_object_for_each_entry() {
    let read = |map, items: serde_json::Value| fields::from_s3(map, items.to_string().as_bytes());
    let users = json!([
        {"Key": "ann", "Value": {"uid": 1, "gid": "9", "comment": "Ann", "shell": null}},
        {"Key": "bob", "Value": {"uid": "x", "home": "/h"}},
    ]);
    let expected = ["ann:1:9:Ann:/home/ann:/bin/bash", "bob:-1:::/h:/bin/bash"];
    assert_eq!(user_lines(&read(Map::Passwd, users).unwrap()), expected);
    let groups = json!([{"Key": "lab", "Value": {"gid": 9, "members": ["ann", " bob\n"]}}]);
    assert_eq!(member_list(&read(Map::Group, groups).unwrap().groups[0].members), "ann bob");
    assert_eq!(error_of(read(Map::Group, json!([{}]))), "item 1 has no Key");
}

#[test]
fn fields_from_two_of_consuls_folders_never_make_one_account() {
    let item =
        |key: &str, value: &str| json!({"Key": key, "Value": BASE64.encode(value.as_bytes())});
    let items = json!([{"Key": "a/ann/"}, item("a/ann/uid", "1\n"), item("b/ann/gid", "9")]);
    let found = fields::from_consul(Map::Passwd, items.to_string().as_bytes()).unwrap();
    assert_eq!(user_lines(&found), ["ann:1:::/home/ann:/bin/bash", "ann::9::/home/ann:/bin/bash"]);
}

#[test]
fn bzip2_is_unpacked_whole_and_within_the_limit_or_not_at_all() {
    let (plain, mut packed) = ([b'a'; 1000], Vec::new());
    bzip2::read::BzEncoder::new(&plain[..], Default::default()).read_to_end(&mut packed).unwrap();
    let unpack = |content: &[u8], limit: u32| {
        let bounds = Bounds::read(&config(&format!("max_reply_bytes = {limit}"))).unwrap();
        unpack(content.into(), &bounds)
    };
    assert_eq!(unpack(&packed, 1000).unwrap(), plain);
    assert_eq!(unpack(b"BZh:x:1:1:::\n", 1000).unwrap(), b"BZh:x:1:1:::\n");
    assert_eq!(error_of(unpack(&packed, 999)), "a reply is larger than max_reply_bytes (999)");
    assert!(error_of(unpack(&packed[..20], 1000)).contains("damaged or cut short"));
}
