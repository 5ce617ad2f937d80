//! The rules of `docs/reference/files.md`, line by line.

use nsscache_common::record::{Group, Gshadow, Passwd, Record, Shadow, Skip, Sshkey};

fn passwd(line: &str) -> Result<String, Skip> {
    let r = Passwd::parse(line.as_bytes())?;
    let [name, gecos, home, shell] =
        [r.name, r.gecos, r.home, r.shell].map(String::from_utf8_lossy);
    Ok(format!("{name}|{}|{}|{gecos}|{home}|{shell}", r.uid, r.gid))
}

fn joined<'a>(names: impl Iterator<Item = &'a [u8]>) -> String {
    names.map(String::from_utf8_lossy).collect::<Vec<_>>().join("|")
}

#[test]
fn passwd_lines() {
    let good = [
        ("u:x:1:2:g:/h:/s\n", "u|1|2|g|/h|/s"),
        ("u:x:1:2:g:/h:/s", "u|1|2|g|/h|/s"),
        (" \tu:x: 1:010:g:/h:/s \t\r\n", "u|1|10|g|/h|/s"),
        ("u:x:4294967294:0\r\n", "u|4294967294|0|||"),
        ("u:x:1:2:Ops: a:b:/h:/s\n", "u|1|2|Ops: a:b|/h|/s"),
        ("u:x:1:2:g:/h:", "u|1|2|g|/h|"),
    ];
    for (line, expected) in good {
        assert_eq!(passwd(line).as_deref(), Ok(expected), "{line:?}");
    }
    let bad = [
        (" \r\n", Skip::Comment),
        (" #u:x:1:2:g:/h:/s\n", Skip::Comment),
        (":x:1:2:g:/h:/s\n", Skip::EmptyName),
        ("+u::::::\n", Skip::SignedName),
        (" -u:x:1:2:g:/h:/s\n", Skip::SignedName),
        ("u:x:1\n", Skip::TooFewFields),
        ("ann:x:10092:10", Skip::CutShort),
        ("ann:x:1:1::/a:/s\rbob:x:2:2::/b:/s\r", Skip::EndsInCr),
        ("ann:x:10092:10000:Ann:/ho", Skip::CutShort),
    ];
    for (line, cause) in bad {
        assert_eq!(passwd(line), Err(cause), "{line:?}");
    }
}

#[test]
fn a_bad_id_never_becomes_a_number() {
    let ids = [
        "",
        " ",
        "-0",
        "+0",
        "-1",
        "+1",
        "1 ",
        "0x0",
        "4294967295",
        "4294967296",
        "18446744073709551616",
    ];
    for id in ids {
        assert_eq!(passwd(&format!("u:x:{id}:2:g:/h:/s\n")), Err(Skip::BadUid), "{id:?}");
        assert_eq!(passwd(&format!("u:x:1:{id}:g:/h:/s\n")), Err(Skip::BadGid), "{id:?}");
        assert_eq!(Group::parse(format!("g:x:{id}:u\n").as_bytes()).err(), Some(Skip::BadGid));
    }
}

#[test]
fn group_and_gshadow_lines() {
    let members = |line: &str| Group::parse(line.as_bytes()).map(|group| joined(group.members));
    assert_eq!(members("g:x:5:, a ,,\tb c\t, ,d:e\r\n").as_deref(), Ok("a|b c|d:e"));
    assert_eq!(members("g:x:5\n").as_deref(), Ok(""));
    assert_eq!(members("g:x:5"), Err(Skip::CutShort));

    let lists =
        |line: &str| Gshadow::parse(line.as_bytes()).map(|g| [g.admins, g.members].map(joined));
    assert_eq!(lists("g:!:a , b:c,d"), Ok(["a|b".into(), "c|d".into()]));
    assert_eq!(lists("g\n"), Ok([String::new(), String::new()]));
    assert_eq!(lists("g:!:a"), Err(Skip::CutShort));
}

#[test]
fn shadow_lines() {
    let parse = |line: &'static str| Shadow::parse(line.as_bytes());
    let unset = Shadow { name: b"u", password: b"*", ..Shadow::default() };
    assert_eq!(parse("u:*:::::::"), Ok(unset.clone()));
    assert_eq!(parse("u:*:-1:-1:-1:-1:-1:-1:-1\r\n"), Ok(unset.clone()));
    assert_eq!(
        parse("u:*:0:::::1:\n"),
        Ok(Shadow { last_change: Some(0), expire: Some(1), ..unset })
    );
    assert_eq!(parse("u:*:::::-5::\n"), Err(Skip::BadNumber));
    assert_eq!(parse("u:*::::::::\n"), Err(Skip::TooManyFields));
    // Cut short, these would lose the expiry or shorten it.
    for cut in ["u:*:1:2:3", "u:*:1:2:3:", "u:*:1:2:3:4:5:19"] {
        assert_eq!(parse(cut), Err(Skip::CutShort), "{cut}");
    }
}

#[test]
fn sshkey_lines() {
    assert_eq!(Sshkey::parse(b"u:k a: b\r\n"), Ok(Sshkey { name: b"u", value: b"k a: b" }));
    assert_eq!(Sshkey::parse(b"u:\n"), Ok(Sshkey { name: b"u", value: b"" }));
    assert_eq!(Sshkey::parse(b" u:k\n"), Err(Skip::IndentedName));
    assert_eq!(Sshkey::parse(b"u\n"), Err(Skip::TooFewFields));
}
