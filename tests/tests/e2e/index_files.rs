//! An index makes an answer faster, and never different.

use std::fs;

use rig::{Method, Run, Site, sh};

fn passwd(first_uid: u32) -> String {
    (0..400).map(|n| format!("user{n}:x:{}:1:::\n", first_uid + n)).collect()
}

#[track_caller]
fn assert_gives_the_text(site: &Site, case: &str) {
    let text = fs::read_to_string(site.text("passwd")).unwrap();
    let mut by_keys = site.getent(&["passwd"]);
    for line in text.lines() {
        by_keys.args(line.split(':').take(3).step_by(2));
    }
    let each_twice: String = text.lines().map(|line| format!("{line}\n{line}\n")).collect();
    assert_eq!(by_keys.ok(), each_twice, "{case}");
    assert_eq!(site.getent(&["passwd"]).ok(), text, "{case}");
}

#[test]
fn an_index_is_mapped_and_the_text_is_not_even_read() {
    let site = Site::with(&[("passwd", passwd(1000))]);
    let mut repl = site.repl_by(Method::KeptIndex);
    repl.ask("group name loads-the-module");
    let before = repl.bytes_read();
    assert_eq!(repl.ask("passwd name user399"), "user399|x|1399|1|||");
    assert_eq!(repl.ask("passwd next"), "user0|x|1000|1|||");
    assert!(repl.bytes_read() - before < 100);
    assert!(
        repl.mappings().contains("passwd.cache.idx\n")
            && !repl.mappings().contains("passwd.cache\n")
    );
}

#[test]
fn a_copied_index_is_used_once_it_proves_equal() {
    let original = Site::with(&[("passwd", passwd(1000))]);
    original.index();
    let copy = Site::empty().filled_from(&original.folder);
    let mut repl = copy.repl();
    repl.warm_up("passwd");
    assert!(repl.mappings().contains("passwd.cache.idx"));
    assert_gives_the_text(&copy, "copied");
}

#[test]
fn a_bad_index_gives_the_texts_answers() {
    let site = Site::with(&[("passwd", passwd(1000)), ("group", passwd(1000))]);
    let other = Site::with(&[("passwd", passwd(2000))]);
    let index = |site: &Site, map| {
        site.index();
        fs::read(site.index_of(map)).unwrap()
    };
    let sound = index(&site, "passwd");
    let changed = |at: usize| {
        let mut bytes = sound.clone();
        bytes[at] ^= 2;
        (format!("byte {at} changed"), bytes)
    };
    let foreign = index(&other, "passwd");
    let mut cases = vec![
        ("from other data of the same size".into(), foreign.clone()),
        ("the header on other data".into(), [&sound[..120], &foreign[120..]].concat()),
        ("of another map".into(), index(&site, "group")),
        ("empty".into(), vec![]),
        ("half a header".into(), sound[..60].to_vec()),
        ("cut short".into(), sound[..sound.len() - 1].to_vec()),
        ("too long".into(), [&sound[..], &[0; 8]].concat()),
        ("zero-filled".into(), vec![0; sound.len()]),
        (
            "zero-filled after one page".into(),
            [&sound[..4096], &vec![0; sound.len() - 4096]].concat(),
        ),
    ];
    // Each field of the header, the version among them, and then all over. common/tests/methods.rs
    // changes every byte.
    cases.extend((0..120).step_by(8).chain((120..sound.len()).step_by(499)).map(changed));
    cases.push(changed(sound.len() - 1));
    for (case, bytes) in cases {
        site.write_index("passwd", &bytes);
        assert_gives_the_text(&site, &case);
    }

    site.write_index("passwd", &sound);
    site.write("passwd", passwd(3000));
    site.wait_until_stable();
    assert_gives_the_text(&site, "stale");
}

#[test]
fn an_untrusted_index_or_something_else_in_its_place_is_passed_over() {
    for spoil in [
        "chmod 666 $f",
        "rm $f; mkfifo $f",
        "rm $f; mkdir $f",
        "rm $f; ln -s $f $f",
        "ln -sf /dev/zero $f",
    ] {
        let site = Site::with(&[("passwd", passwd(1000))]);
        site.index();
        sh(spoil).env("f", site.index_of("passwd")).ok();
        assert_gives_the_text(&site, spoil);
        let mut repl = site.repl();
        repl.warm_up("passwd");
        assert!(!repl.mappings().contains(".idx"), "{spoil}");
    }
}
