//! The module's contract with glibc, when the files are sound.

use rig::{METHODS, Method, Run, Site};

const ERANGE: &str = "error 34";

#[test]
fn every_database_answers_by_key_and_by_enumeration() {
    Site::with(&[
        ("passwd", "ann:x:4294967294:2:Ann:/h:/s\nbob:x:3:4:::\n"),
        ("group", "ops:*:4294967294:ann,bob\nnone:*:5:\n"),
        ("shadow", "ann:$6$h:1:2:3:4:5:6:7\nbob:!:::::::\n"),
        ("gshadow", "ops:!:ann:ann,bob\nnone:::\n"),
    ])
    .assert_answers(&[
        ("passwd name ann", "ann|x|4294967294|2|Ann|/h|/s"),
        ("passwd id 4294967294", "ann|x|4294967294|2|Ann|/h|/s"),
        ("passwd id 2", "none"),
        ("passwd name an", "none"),
        ("passwd name ann:x", "none"),
        ("passwd name ", "none"),
        ("passwd all", "ann|x|4294967294|2|Ann|/h|/s;bob|x|3|4|||;"),
        ("group name none", "none|*|5|"),
        ("group id 4294967294", "ops|*|4294967294|ann,bob"),
        ("group name ann", "none"),
        ("group all", "ops|*|4294967294|ann,bob;none|*|5|;"),
        ("group of bob", "4294967294"),
        ("group of ops", "none"),
        ("group of ann,bob", "none"),
        ("group of ", "none"),
        ("shadow name ann", "ann|$6$h|1|2|3|4|5|6|7"),
        ("shadow all", "ann|$6$h|1|2|3|4|5|6|7;bob|!|-1|-1|-1|-1|-1|-1|-1;"),
        ("gshadow name ops", "ops|!|ann|ann,bob"),
        ("gshadow all", "ops|!|ann|ann,bob;none|||;"),
    ]);
}

#[test]
fn of_duplicates_the_first_line_wins() {
    Site::with(&[
        ("passwd", "ann:x:bad:1:::\nann:x:1:1:::\nann:x:2:1:::\nbob:x:2:1:::\n"),
        ("group", "a:x:7:ann,ann\nb:x:5:ann\nc:x:7:ann\na:x:6:ann\n"),
    ])
    .assert_answers(&[
        // In this order, each answer is a line that the next question must not get.
        ("passwd id 2", "ann|x|2|1|||"),
        ("passwd name ann", "ann|x|1|1|||"),
        ("passwd name bob", "bob|x|2|1|||"),
        ("passwd id 2", "ann|x|2|1|||"),
        ("group id 7", "a|x|7|ann,ann"),
        ("group name a", "a|x|7|ann,ann"),
        ("group of ann", "7,5,6"),
    ]);
}

fn site_with_a_large_group() -> (Site, String) {
    let members: Vec<_> = (0..5_000).map(|number| format!("user{number}")).collect();
    let large = format!("large:x:2:{}", members.join(","));
    (
        Site::with(&[("group", format!("first:x:1:a\n{large}\nlast:x:3:b\n"))]),
        large.replace(':', "|"),
    )
}

#[test]
fn erange_is_only_for_the_matching_entry() {
    site_with_a_large_group().0.assert_answers(&[
        ("buffer 64", "ok"),
        ("group name last", "last|x|3|b"),
        ("group name user1", "none"),
        ("group id 4", "none"),
        ("group name large", ERANGE),
    ]);
}

#[test]
fn repeating_after_erange_does_not_read_the_text_again() {
    let (site, large) = site_with_a_large_group();
    site.wait_until_stable();
    let mut repl = site.repl_by(Method::Scan);
    repl.ask("buffer 64");
    assert_eq!(repl.ask("group id 2"), ERANGE);
    let before = repl.bytes_read();
    repl.ask("buffer 0");
    assert_eq!(repl.ask("group id 2"), large);
    assert!(repl.bytes_read() - before < 100);
}

#[test]
fn erange_does_not_advance_an_enumeration() {
    let (site, large) = site_with_a_large_group();
    site.assert_answers(&[
        ("buffer 64", "ok"),
        ("group next", "first|x|1|a"),
        ("group next", ERANGE),
        ("group next", ERANGE),
        ("buffer 0", "ok"),
        ("group next", &large),
        ("group next", "last|x|3|b"),
    ]);
}

#[test]
fn an_enumeration_keeps_its_place_and_its_version() {
    for method in METHODS {
        let site = Site::with(&[("passwd", "a:x:1:1:::\nb:x:2:1:::\nc:x:3:1:::\n")]);
        let mut repl = site.repl_by(method);
        assert_eq!(repl.ask("passwd end"), "ok");
        assert_eq!(repl.ask("passwd next"), "a|x|1|1|||");
        assert_eq!(repl.ask("passwd name c"), "c|x|3|1|||");
        std::fs::write(site.text("passwd"), "z:x:9:9:::\n").unwrap();
        site.index();
        assert_eq!(repl.ask("passwd name c"), "none");
        for expected in ["b|x|2|1|||", "c|x|3|1|||", "none", "none"] {
            assert_eq!(repl.ask("passwd next"), expected, "by {method:?}");
        }
        repl.ask("passwd set");
        assert_eq!(repl.ask("passwd next"), "z|x|9|9|||");
    }
}

#[test]
fn initgroups_appends_within_the_limit() {
    let site = Site::with(&[("group", "a:x:10:u\nb:x:11:u,v\nc:x:12:u\nd:x:13:u\n")]);
    for _ in ["scan", "index"] {
        // The user, the primary gid, the room, the limit, and the gids that are there already.
        for (arguments, expected) in [
            ("u 11 1 -1 11", "SUCCESS untouched 11 10 12 13"),
            ("u -1 64 65536", "SUCCESS untouched 10 11 12 13"),
            ("u 5 2 0 5 12", "SUCCESS untouched 5 12 10 11 13"),
            ("u 5 1 3 5", "SUCCESS untouched 5 10 11"),
            ("u 5 1 1 5", "SUCCESS untouched 5"),
            ("v 11 4 -1 11", "NOTFOUND ENOENT 11"),
            ("w 5 4 -1 5", "NOTFOUND ENOENT 5"),
        ] {
            assert_eq!(
                site.caller("direct").arg("groups").args(arguments.split(' ')).ok(),
                expected
            );
        }
        site.index();
    }
}
