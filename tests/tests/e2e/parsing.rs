//! Lines are read as glibc's `files` reads them, but for the list in `docs/reference/files.md`.

use std::collections::HashSet;
use std::fs;

use fastrand::Rng;
use rig::node::on_node;
use rig::{METHODS, Repl, Site};

const NAMES: [&[u8]; 8] = [b"ann", b"bob", b"ann ", b"a b", b"caf\xe9", b"a#", b"a+", b"7"];
const TEXTS: [&[u8]; 7] = [b"", b"x", b" x ", b"/bin/sh # c", b"a,b", b"\xff\xfe", b"a\rb"];
const IDS: [&[u8]; 14] = [
    b"0",
    b"1",
    b"2",
    b"7",
    b"10",
    b"010",
    b" 7",
    b"\x0b2",
    b"4294967294",
    b"4294967296",
    b"1 ",
    b"1a",
    b"0x10",
    b"",
];
const NUMBERS: [&[u8]; 18] = [
    b"",
    b"",
    b"",
    b"",
    b"0",
    b"1",
    b"19000",
    b"007",
    b" 7",
    b"+7",
    b"-0",
    b"-5",
    b" ",
    b"7x",
    b"2147483648",
    b"4294967295",
    b"4294967296",
    b"-18446744073709551615",
];
const MEMBERS: [&[u8]; 9] = [
    b"",
    b"ann",
    b"ann,bob",
    b" ann,\tbob",
    b",bob,, ,ann,",
    b"ann,ann",
    b"a b",
    b"caf\xe9",
    b"bob,ann:z",
];

/// A line with some of its fields, clear of the cases in which we differ on purpose.
fn line(map: &str, rng: &mut Rng) -> Vec<u8> {
    let pools: Vec<&[&[u8]]> = match map {
        "passwd" => vec![&TEXTS, &IDS, &IDS, &TEXTS, &TEXTS, &TEXTS],
        "group" => vec![&TEXTS, &IDS, &MEMBERS],
        "gshadow" => vec![&TEXTS, &MEMBERS, &MEMBERS],
        // Mostly plain numbers, or hardly a line of so many fields would be valid.
        _ => {
            let numbers =
                (0..8).map(|_| if rng.u8(..3) == 0 { &NUMBERS[..] } else { &NUMBERS[..7] });
            [&TEXTS[..]].into_iter().chain(numbers).collect()
        }
    };
    let count = if rng.bool() { pools.len().min(8) } else { rng.usize(..=pools.len()) };
    let mut line = [&b""[..], b"", b"", b" ", b"\t", b"\x0c", b"#", b" #"][rng.usize(..8)].to_vec();
    if map == "group" && line.contains(&b'#') {
        line.clear();
    }
    // Most names are unique, so that most lines can be found.
    line.extend(rng.choice(NAMES).unwrap());
    if rng.u8(..4) > 0 {
        line.extend(rng.u32(..).to_string().bytes());
    }
    for pool in &pools[..count] {
        line.push(b':');
        line.extend(*rng.choice(*pool).unwrap());
    }
    [line.trim_ascii_end(), b"\n"].concat()
}

#[test]
#[ignore = "needs root"]
fn generated_lines_read_as_in_glibcs_files() {
    on_node(|| {
        let mut rng = Rng::with_seed(1);
        for map in ["passwd", "group", "shadow", "gshadow"] {
            let lines: Vec<_> = (0..3_000).map(|_| line(map, &mut rng)).collect();
            fs::write(format!("/etc/{map}"), lines.concat()).unwrap();
            let site = Site::with(&[(map, lines.concat())]);

            let ask = |how: &str, key: &[u8]| [format!("{map} {how} ").as_bytes(), key].concat();
            let mut questions = vec![format!("{map} all").into_bytes()];
            if matches!(map, "passwd" | "group") {
                questions.extend(IDS.map(|id| ask("id", id)));
            }
            let names = lines
                .iter()
                .map(|line| line.trim_ascii().split(|&byte| byte == b':').next().unwrap());
            questions.extend(names.map(|name| ask("name", name)));

            let mut files = Repl::start(site.caller("repl").arg("files"));
            let expected: Vec<_> = questions.iter().map(|question| files.ask(question)).collect();
            assert!(expected[0].matches(';').count() > 300, "too few valid lines of {map}");
            for method in METHODS {
                let mut cache = site.repl_by(method);
                for (question, expected) in questions.iter().zip(&expected) {
                    let answer = cache.ask(question);
                    // Entry by entry, so that a failure shows the one that differs.
                    answer
                        .split(';')
                        .zip(expected.split(';'))
                        .for_each(|(ours, theirs)| assert_eq!(ours, theirs));
                    assert_eq!(answer.len(), expected.len(), "{}", question.escape_ascii());
                }
                for user in NAMES.iter().filter(|_| map == "group") {
                    let (theirs, mut seen) = (files.ask(ask("of", user)), HashSet::new());
                    let each_once: Vec<_> =
                        theirs.split(',').filter(|gid| seen.insert(*gid)).collect();
                    assert_eq!(cache.ask(ask("of", user)), each_once.join(","));
                }
            }
        }
    });
}

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let clean = [
        ("passwd", "ann:x:1:2:Ann:/h:/bin/sh\nbob:x:3:4\n"),
        ("group", "ops:x:5:ann,bob\nnone:x:6\n"),
        ("shadow", "ann:*:::::::\nbob:*:1:2:3:4:5:6:7\n"),
        ("gshadow", "ops:!:ann,bob:bob,ann\n"),
    ];
    let variants: [fn(&str) -> String; 5] = [
        str::to_owned,
        |text| text.replace('\n', "\r\n"),
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', " \t\n\n"),
        |text| text.replace("ann,", " ann\t, ").replace("bob,", "bob , "),
    ];
    for variant in variants {
        Site::with(&clean.map(|(map, text)| (map, variant(text)))).assert_answers(&[
            ("passwd name ann", "ann|x|1|2|Ann|/h|/bin/sh"),
            ("passwd id 3", "bob|x|3|4|||"),
            ("group all", "ops|x|5|ann,bob;none|x|6|;"),
            ("group of ann", "5"),
            ("group of bob", "5"),
            ("shadow all", "ann|*|-1|-1|-1|-1|-1|-1|-1;bob|*|1|2|3|4|5|6|7;"),
            ("gshadow name ops", "ops|!|ann,bob|bob,ann"),
        ]);
    }
}

#[test]
fn a_skipped_line_grants_nothing_and_spoils_no_other() {
    let bad_names =
        ["", "+eve", "-eve", "+", "#eve", " #eve", "eve\0"].map(|name| format!("{name}:x:0:0"));
    let bad_ids = ["", "-0", "+0", "-1", "4294967295", "4294967296", "0\0"]
        .map(|id| format!("eve:x:{id}:{id}"));
    let lines = |end: &str| -> String {
        bad_names.iter().chain(&bad_ids).map(|start| format!("{start}{end}\n")).collect()
    };
    Site::with(&[
        ("passwd", lines(":::") + "eve:x:5:-0:::\neve:x:0:0:\0::\nok:x:1:1:::\nann:x:10092:10"),
        ("group", lines(",eve") + "+g:x::eve\nok:x:1:eve\ncut:x:10"),
    ])
    .assert_answers(&[
        ("passwd all", "ok|x|1|1|||;"),
        ("passwd id 0", "none"),
        ("passwd name eve", "none"),
        ("passwd name +eve", "none"),
        ("passwd name ann", "none"),
        ("group all", "ok|x|1|eve;"),
        ("group id 0", "none"),
        ("group of eve", "1"),
    ]);
}
