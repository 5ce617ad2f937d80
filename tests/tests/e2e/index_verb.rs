//! `nsscachectl index`.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown};
use std::path::Path;

use rig::node::{self, on_node};
use rig::{Run, Site, built, sh};

const ANN: &str = "ann:x:1:1:::\n";

fn listing(folder: &Path) -> String {
    sh("LC_ALL=C ls -A").current_dir(folder).ok().replace('\n', " ")
}

fn access(path: &Path) -> (u32, u32, u32) {
    let file = path.metadata().unwrap();
    (file.uid(), file.gid(), file.mode() & 0o7777)
}

fn many_users() -> String {
    (0..10_000).map(|n| format!("user{n}:x:{n}:1:::\n")).collect()
}

#[test]
fn builds_what_is_present_and_then_only_what_is_wrong() {
    let site = Site::with(&[("passwd", ANN), ("sshkey", "ann:key\n")]);
    let rebuilt = || {
        let output = site.index();
        assert_eq!(output.lines().count(), 2);
        assert!(
            output.lines().all(|line| line.contains(": built") || line.ends_with(": up to date"))
        );
        ["passwd", "sshkey"].map(|map| output.contains(&format!("{map}.cache.idx: built")))
    };
    assert_eq!(rebuilt(), [true, true]);
    assert_eq!(
        listing(&site.folder),
        "passwd.cache passwd.cache.idx sshkey.cache sshkey.cache.idx "
    );
    let inode = site.index_of("passwd").metadata().unwrap().ino();
    assert_eq!(rebuilt(), [false, false]);
    assert_eq!(site.index_of("passwd").metadata().unwrap().ino(), inode);

    for spoil in [
        "touch passwd.cache",
        "chmod 644 $i",
        "chmod u+w $i; printf X | dd of=$i bs=1 seek=125 conv=notrunc; chmod u-w $i",
        "rm $i; mkfifo $i",
    ] {
        sh(spoil).env("i", "passwd.cache.idx").current_dir(&site.folder).ok();
        assert_eq!(rebuilt(), [true, false], "{spoil}");
    }
}

#[test]
fn dir_and_out_choose_the_folders() {
    let (site, other) = (Site::with(&[("passwd", ANN)]), Site::empty());
    let out = other.folder.join("new");
    other.ctl().arg("index").arg("--dir").arg(&site.folder).arg("--out").arg(&out).ok();
    assert_eq!(
        (listing(&site.folder), listing(&out)),
        ("passwd.cache ".into(), "passwd.cache.idx ".into())
    );

    let ran = other.ctl().arg("index").run();
    assert!(ran.code == Some(1) && ran.stderr.contains("no <map>.cache file in /"), "{ran:?}");
    assert_eq!(other.ctl().args(["index", "--nonsense"]).run().code, Some(2));
}

#[test]
fn names_each_skipped_line_and_an_unreadable_map() {
    let utf16: Vec<u8> = "\u{feff}g:x:1:\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    let site = Site::with(&[
        ("passwd", &b"# fine\n\n:x:1:1:::\n+a::::::\na\0:x:1:1:::\nb:x:-1:1:::\nc:x:1::::\nd:x\nok:x:1:1:::\ne:x:1:1"[..]),
        ("group", &utf16),
        ("sshkey", b"ann:['key\n ann:key\n"),
    ]);
    let ran = site.ctl().arg("index").run();
    assert_eq!(
        ran.stderr.replace(&format!("{}/", site.folder.display()), ""),
        "passwd.cache:3: skipped: the name is empty\n\
         passwd.cache:4: skipped: the name starts with + or -\n\
         passwd.cache:5: skipped: the line holds a NUL byte\n\
         passwd.cache:6: skipped: the uid is not a number from 0 to 4294967294\n\
         passwd.cache:7: skipped: the gid is not a number from 0 to 4294967294\n\
         passwd.cache:8: skipped: the line has too few fields\n\
         passwd.cache:10: skipped: the last line is cut short: it lacks fields and its newline\n\
         nsscachectl: group.cache: encoded as UTF-16; save it as UTF-8\n\
         sshkey.cache:1: skipped: the key list is malformed or cut short\n\
         sshkey.cache:2: skipped: the name starts with a blank\n"
    );
    assert_eq!((ran.code, ran.stdout.matches(": built").count()), (Some(1), 2));
}

#[test]
fn a_crash_leaves_the_old_index_and_the_next_run_no_litter() {
    let site = Site::with(&[("passwd", ANN)]);
    site.index();
    let old = fs::read(site.index_of("passwd")).unwrap();
    site.write("passwd", many_users());
    // SIGXFSZ ends the process in the middle of its write.
    let mut limited = site.command("prlimit");
    let crashed = limited
        .args(["--fsize=10000", "--core=0"])
        .arg(built::program("nsscachectl"))
        .arg("index")
        .run();
    assert_eq!(crashed.code, None);
    assert!(listing(&site.folder).contains(".tmp-"));
    assert_eq!(fs::read(site.index_of("passwd")).unwrap(), old);
    site.index();
    assert_eq!(listing(&site.folder), "passwd.cache passwd.cache.idx ");
}

#[test]
fn runs_at_the_same_time_all_succeed() {
    let site = Site::with(&[("passwd", many_users())]);
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| site.index());
        }
    });
    assert!(site.index().ends_with(": up to date\n"));
    assert_eq!(listing(&site.folder), "passwd.cache passwd.cache.idx ");
}

#[test]
#[ignore = "needs root"]
fn a_full_disk_leaves_the_old_index_and_no_litter() {
    on_node(|| {
        node::tmpfs("/etc/nsscache", "size=300k,mode=755");
        let site = Site::on_node("/etc/nsscache");
        site.write("passwd", ANN);
        site.index();
        let old = fs::read(site.index_of("passwd")).unwrap();
        site.write("passwd", many_users());
        let ran = site.ctl().arg("index").run();
        assert!(
            ran.code == Some(1) && ran.stderr.contains("passwd.cache.idx: No space left"),
            "{ran:?}"
        );
        assert_eq!(fs::read(site.index_of("passwd")).unwrap(), old);
        assert_eq!(
            listing(&site.folder),
            ".nsscache-sessions-1 .nsscache-sessions-lock .nsscache-shared-1 passwd.cache passwd.cache.idx "
        );
    });
}

#[test]
#[ignore = "needs root"]
fn an_index_has_the_owner_of_its_text_and_no_more_readers() {
    on_node(|| {
        let site = Site::with(&[("shadow", "ann:hash:1:2:3\n")]);
        let can_read = |ids: &str, path: &Path| {
            let script = format!("setpriv --clear-groups {ids} cat {}", path.display());
            sh(&script).run().code == Some(0)
        };
        let in_folder = |script| sh(script).current_dir(&site.folder).ok();
        let index = site.index_of("shadow");

        chown(site.text("shadow"), Some(7), Some(42)).unwrap();
        site.chmod("shadow", 0o640);
        in_folder("setfacl -d -m u:4000:r .");
        site.index();
        assert_eq!(access(&index), (7, 42, 0o440));
        assert!(
            can_read("--reuid 4001 --regid 42", &index)
                && !can_read("--reuid 4000 --regid 4000", &index)
        );
        chown(&index, Some(0), None).unwrap();
        site.index();
        assert_eq!(access(&index), (7, 42, 0o440));

        in_folder("setfacl -m g::-,u:4000:r shadow.cache");
        site.index();
        assert!(!can_read("--reuid 4001 --regid 42", &index));

        in_folder("setfacl -b shadow.cache; chmod 644 shadow.cache; chmod 700 .");
        site.ctl().args(["index", "--out", "/var/cache/nsscache"]).ok();
        assert_eq!(access(Path::new("/var/cache/nsscache/shadow.cache.idx")), (7, 42, 0o400));
    });
}

#[test]
fn a_dry_run_writes_nothing_and_json_tells_the_same() {
    let site = Site::with(&[("passwd", format!("{ANN}bad\n"))]);
    let report = |flags: &[&str]| {
        crate::machine::json(site.ctl().args(["index", "--json"]).args(flags))["maps"][0].clone()
    };
    assert_eq!(report(&["--dry-run"])["action"], "would-build");
    assert_eq!(listing(&site.folder), "passwd.cache ");
    assert_eq!(report(&[])["action"], "built");
    assert_eq!(
        report(&[])["skipped"],
        serde_json::json!([{"line": 2, "cause": "the line has too few fields"}])
    );
}
