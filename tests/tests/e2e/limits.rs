//! Sizes at and beyond the limits. A map of more than 4 GiB is in `statuses`.

use std::fs::File;
use std::io::Write;

use rig::{Method, Run, Site, built};

const MAX_LINE: usize = 64 << 20;

#[test]
fn a_group_of_a_million_members_works() {
    let members = (0..1_000_000).map(|n| format!("u{n}")).collect::<Vec<_>>().join(",");
    Site::with(&[("group", format!("all:x:7:{members}\n"))]).assert_answers(&[
        ("group id 7", format!("all|x|7|{members}")),
        ("group of u999999", "7".into()),
    ]);
}

#[test]
fn a_user_in_ten_thousand_groups_works() {
    let gids: Vec<_> = (1..=10_000).rev().map(|gid| gid.to_string()).collect();
    let text: String = gids.iter().map(|gid| format!("g{gid}:x:{gid}:bob,ann\n")).collect();
    Site::with(&[("group", text.repeat(2))]).assert_answers(&[("group of ann", gids.join(","))]);
}

#[test]
fn the_longest_line_is_read_and_one_byte_more_is_skipped() {
    let line =
        |start: &str, len: usize| format!("{start}{}ann\n", " ".repeat(len - start.len() - 3));
    let text =
        [line("long:x:1:", MAX_LINE + 1), line("fits:x:2:", MAX_LINE), "last:x:3:ann\n".into()];
    let site = Site::with(&[("group", text.concat())]);
    for method in [Method::Scan, Method::Index] {
        let mut repl = site.repl_by(method);
        assert_eq!(repl.ask("group of ann"), "2,3");
        assert_eq!(repl.ask("group all"), "fits|x|2|ann;last|x|3|ann;");
    }
}

#[test]
fn a_huge_line_is_skipped_in_bounded_memory() {
    let site = Site::with(&[("passwd", "first:x:1:1:::\nhuge:x:2:1:")]);
    let mut file = File::options().append(true).open(site.text("passwd")).unwrap();
    file.set_len(600 << 20).unwrap();
    file.write_all(b"tail:x:0:0:::\nlast:x:3:1:::\n").unwrap();
    site.wait_until_stable();

    let mut repl = site.repl();
    repl.ask("memory 200");
    assert_eq!(repl.ask("passwd name tail"), "none");
    assert_eq!(repl.ask("passwd name last"), "last|x|3|1|||");
    assert_eq!(repl.ask("passwd all"), "first|x|1|1|||;last|x|3|1|||;");

    let ran = site
        .command("prlimit")
        .arg("--as=200000000")
        .arg(built::program("nsscachectl"))
        .arg("index")
        .run();
    assert_eq!(ran.code, Some(0), "{ran:?}");
    assert!(ran.stderr.ends_with("passwd.cache:2: skipped: the line is longer than 64 MiB\n"));
}
