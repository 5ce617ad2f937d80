//! Whose keys `nsscache-authkeys` prints, and what it says.

use std::fs;
use std::io::Read;
use std::os::unix::net::{UnixDatagram, UnixListener};

use rig::node::on_node;
use rig::{Run, Site};

#[track_caller]
fn assert_keys(text: impl AsRef<[u8]>, cases: &[(&str, &str)]) {
    let site = Site::with(&[("sshkey", text)]);
    for way in ["scan", "index"] {
        for (user, expected) in cases {
            assert_eq!(site.authkeys(&["--", user]).ok(), *expected, "{user:?}, by {way}");
        }
        site.index();
    }
}

#[test]
fn both_spellings_mix_in_file_order() {
    assert_keys(
        b"\xef\xbb\xbfann:k1 a: b\r\nbob:kb\nann:['k2\\r\\n# old\\nk3', \"k4 it's\"] \r\nann:\n\
          none:\nann:# off\n#ann:off\nann:k1 a: b\nann:no-pty k5 caf\xe9",
        &[
            ("ann", "k1 a: b\nk2\nk3\nk4 it's\nk1 a: b\nno-pty k5 caf\\xe9\n"),
            ("none", ""),
            ("unknown", ""),
        ],
    );
}

#[test]
fn nobody_gets_the_keys_of_another() {
    assert_keys(
        "anna:k1\njoann:k2\nANN:k3\nann:k4\nbob:k5 ann:k6\neve:['k7\\nann:k8']\n ann:k9\nann :k10\n:k11\n\u{feff}ann:k12\n",
        &[
            ("ann", "k4\n"),
            ("a.n", ""),
            ("an", ""),
            (".*", ""),
            ("", ""),
            ("ann:", ""),
            ("bob:k5 ann", ""),
            ("ann\n", ""),
            ("k3\nann", ""),
            ("--help", ""),
        ],
    );
}

#[test]
fn a_bad_list_costs_only_its_own_line() {
    let site = Site::with(&[("sshkey", "bob:['bad\nann:k1\nann:['k2', 'k3\nann:['k4']\n")]);
    for _ in ["scan", "index"] {
        let ran = site.authkeys(&["ann"]).run();
        assert_eq!((ran.code, &*ran.stdout), (Some(0), "k1\nk4\n"));
        assert!(
            ran.stderr.ends_with("/sshkey.cache:3: the key list is malformed or cut short\n"),
            "{ran:?}"
        );
        site.index();
    }
}

#[test]
fn the_scripts_ways_to_name_the_user_and_the_file_work() {
    let (site, other) =
        (Site::with(&[("sshkey", "ann:here\n")]), Site::with(&[("sshkey", "ann:there\n")]));
    let file = other.text("sshkey").display().to_string();
    assert_eq!(site.authkeys(&["--username=ann"]).ok(), "here\n");
    assert_eq!(site.authkeys(&["--user", "ann", "--timeout", "30.5"]).ok(), "here\n");
    assert_eq!(site.authkeys(&["ann", "--cache-file", &file]).ok(), "there\n");
    assert!(site.authkeys(&["--help"]).ok().contains("--key-fingerprint"));
}

#[test]
fn wrong_usage_exits_2_with_one_line() {
    let site = Site::with(&[("sshkey", "ann:key\n")]);
    for arguments in [
        "",
        "ann bob",
        "ann --username ann",
        "ann --strict",
        "ann --key",
        "ann --no\nsuch",
        "ann --key-type",
        "ann --key-comment-re (",
        "ann --timeout 0",
        "ann --timeout -1",
        "ann --timeout nan",
        "ann --timeout inf",
    ] {
        let ran = site.authkeys(&arguments.split_terminator(' ').collect::<Vec<_>>()).run();
        assert_eq!(
            (ran.code, &*ran.stdout, ran.stderr.lines().count()),
            (Some(2), "", 1),
            "{arguments}"
        );
    }
}

#[test]
fn a_directory_user_gets_no_keys_into_a_local_account() {
    let site = Site::with(&[("sshkey", "root:key\n")]);
    let file = site.text("sshkey").display().to_string();
    let keys = |arguments: &[&str]| site.authkeys(arguments).ok();
    assert_eq!(keys(&["root"]), "key\n");
    for passwd in ["ann:x:5000:1:::\n", "root:x:0:0:::\n"] {
        site.write("passwd", passwd);
        assert_eq!(keys(&["root"]), "key\n", "{passwd}");
    }
    for passwd in [
        "root:x:5000:0:::\n",
        " root:x:-1:0:::\n",
        "root:x:0:0:\0::\n",
        "root:x:0:0:::\nroot:x:5000:0:::\n",
    ] {
        site.write("passwd", passwd);
        let ran = site.authkeys(&["root"]).run();
        assert!(
            ran.code == Some(0)
                && ran.stdout.is_empty()
                && ran.stderr.contains("the local account root"),
            "{ran:?}"
        );
        assert_eq!(keys(&["root", "--allow-local", "ann"]), "");
        assert_eq!(Site::empty().authkeys(&["root", "--cache-file", &file]).ok(), "");
        assert_eq!(keys(&["root", "--allow-local", "ann", "--allow-local", "root"]), "key\n");
    }
    site.chmod("passwd", 0o666);
    let ran = site.authkeys(&["root"]).run();
    assert_eq!((ran.code, &*ran.stdout), (Some(1), ""));
}

#[test]
#[ignore = "needs root"]
fn each_run_logs_one_line() {
    on_node(|| {
        let site = Site::with(&[("sshkey", "ann:k1\nann:k2\nbob:['cut\n")]);
        let syslog = UnixDatagram::bind("/dev/log").unwrap();
        syslog.set_nonblocking(true).unwrap();
        let assert_logs = |user: &str, priority: &str, start: &str, end: &str| {
            site.authkeys(&[user]).run();
            let mut line = [0; 2048];
            let length = syslog.recv(&mut line).unwrap();
            let line = str::from_utf8(&line[..length]).unwrap();
            assert!(line.starts_with(&format!("<{priority}>nsscache-authkeys[")), "{line}");
            assert!(line.contains(&format!("]: {start} time=")) && line.ends_with(end), "{line}");
            assert!(syslog.recv(&mut [0]).is_err(), "a second line");
        };
        assert_logs("ann", "86", r#"user="ann" keys=2 via=scan"#, "ms");
        site.index();
        assert_logs("ann", "86", r#"user="ann" keys=2 via=index"#, "ms");
        assert_logs("a\n\x1b\"b", "86", r#"user="a\n\x1b\"b" keys=0 via=index"#, "ms");
        assert_logs(
            "bob",
            "84",
            r#"user="bob" keys=0 via=index"#,
            "sshkey.cache:3: the key list is malformed or cut short",
        );
        fs::remove_file(site.text("sshkey")).unwrap();
        assert_logs("ann", "83", r#"user="ann" keys=0 via=none"#, "sshkey.cache: no such file");

        fs::remove_file("/dev/log").unwrap();
        let stream = UnixListener::bind("/dev/log").unwrap();
        site.authkeys(&["ann"]).run();
        let mut line = String::new();
        stream.accept().unwrap().0.read_to_string(&mut line).unwrap();
        assert!(line.ends_with("no such file\0"), "{line}");
    });
}
