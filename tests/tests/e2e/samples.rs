//! Files that the real nsscache wrote.

use std::fs;

use rig::node::{self, on_node};
use rig::{Run, Site, sample, samples};

/// Every entry comes back as its own line, by name and by id, and enumeration gives them all.
fn assert_resolves(site: &Site) {
    for map in ["passwd", "group"] {
        let text = fs::read_to_string(site.text(map)).unwrap();
        // getent refuses to print a colon in a full name.
        let mut repl = site.repl();
        let mut ask = |question: String| repl.ask(question).replace('|', ":");
        let field = |line: &str, number| line.split(':').nth(number).unwrap().to_owned();
        for line in text.lines() {
            let first_of_id = text.lines().find(|other| field(other, 2) == field(line, 2)).unwrap();
            assert_eq!(ask(format!("{map} name {}", field(line, 0))), line);
            assert_eq!(ask(format!("{map} id {}", field(line, 2))), first_of_id);
        }
        assert_eq!(ask(format!("{map} all")), text.replace('\n', ";"));
    }
    let shadow = fs::read_to_string(site.text("shadow")).unwrap();
    assert_eq!(site.getent(&["shadow"]).ok(), shadow.replace("-1", ""));
}

fn assert_all_samples_resolve(new_site: impl Fn() -> Site) {
    assert_eq!(samples().len(), 11);
    for sample in samples() {
        let site = new_site().filled_from(&sample);
        assert_resolves(&site);
        site.index();
        assert_resolves(&site);
    }
}

#[test]
fn every_sample_resolves_in_a_folder_of_its_own() {
    assert_all_samples_resolve(Site::empty);
}

#[test]
#[ignore = "needs root"]
fn every_sample_resolves_in_etc() {
    on_node(|| {
        node::install();
        assert_all_samples_resolve(|| Site::on_node("/etc"));
    });
}

#[test]
fn the_awkward_entries_have_the_right_fields() {
    let site = |name| Site::empty().filled_from(&sample(name));
    site("gecos-colon-newline").assert_answers(&[
        ("passwd name colon", "colon|x|10070|10000|Ops: Night Shift|/home/colon|/bin/bash"),
        ("passwd name noshell", "noshell|x|10072|10000|noshell|/home/noshell|"),
    ]);
    site("shadow-fields").assert_answers(&[
        ("shadow name minusone", "minusone|*|19000|-1|-1|7|-1|-1|-1"),
        ("shadow name expired", "expired|*|-1|-1|-1|-1|-1|1|-1"),
    ]);
    site("ids").assert_answers(&[("group of jdoe", "10000,2147483648,10060")]);
    site("non-ascii-names").assert_answers(&[("group of jdoe", "10000,10010,10011,10012")]);
}

#[test]
fn every_user_gets_the_keys_on_her_own_line() {
    let blobs = |text: &str| -> Vec<String> {
        let words = text.split([' ', '\'', '\\', '\n']);
        words.filter(|word| word.starts_with("AAAA")).map(String::from).collect()
    };
    for sample in samples() {
        let site = Site::empty().filled_from(&sample);
        let text = fs::read_to_string(site.text("sshkey")).unwrap();
        for _ in ["scan", "index"] {
            for (user, value) in text.lines().map(|line| line.split_once(':').unwrap()) {
                // This machine may have accounts of the same names.
                let keys = site.authkeys(&["--allow-local", user, user]).ok();
                let value = if user == "expired" { "" } else { value };
                assert_eq!(blobs(&keys), blobs(value), "{user} in {sample:?}");
                assert_eq!(keys.lines().count(), blobs(value).len(), "{user} in {sample:?}");
            }
            site.index();
        }
    }
}

#[test]
fn options_and_comments_come_out_as_the_directory_had_them() {
    let site = Site::empty().filled_from(&sample("sshkeys"));
    let keys = |user| site.authkeys(&[user]).ok();
    let options = r#"from="2001:db8::1,10.0.0.0/8,127.0.0.1",command="echo forced: a, b [x] 'q' \"d\"",no-pty"#;
    assert!(keys("opts").starts_with(&format!("{options} ssh-ed25519 ")));
    assert!(keys("apos").ends_with(" Pat O'Neil's laptop\n"));
    assert!(keys("crlf").ends_with(" crlf@example\n"));
    assert!(keys("utf").ends_with(" zoë@ノート\u{a0}pc\u{200b}\t🔑\\x\n"));
}
