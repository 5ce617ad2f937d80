//! `nsscachectl check`.

use std::fs::File;
use std::io::Write;

use rig::node::on_node;
use rig::ssh::KeyPair;
use rig::{Run, Site, sample, samples, sh};

use crate::machine::json;

/// The exit status and the findings, without their folder.
fn check(site: &Site) -> (i32, String) {
    let ran = site.ctl().arg("check").run();
    // The findings for a folder that a user other than root owns are in a test of their own.
    let lines = ran
        .stdout
        .lines()
        .filter(|line| line.starts_with('/') && !line.contains("its owner is uid"));
    let findings = lines.map(|line| format!("{line}\n")).collect::<String>();
    (ran.code.unwrap(), findings.replace(&format!("{}/", site.folder.display()), ""))
}

fn seed() -> Site {
    let site = Site::empty().filled_from(&sample("seed"));
    site.chmod("shadow", 0o600);
    site
}

#[test]
fn the_seed_sample_passes_with_warnings() {
    let site = Site::empty().filled_from(&sample("seed"));
    // A machine may have a local user of that name.
    site.write(
        "group",
        std::fs::read_to_string(site.text("group")).unwrap().replace(":admin", ":no-such-admin"),
    );
    let expected = "group.cache:2: warning: slurm-admins lists the unknown user no-such-admin\n\
                    shadow.cache: warning: world-readable, though it holds no password hash yet\n";
    assert_eq!(check(&site), (0, expected.into()));
    assert_eq!(check(&seed()).0, 0);
    let report = json(site.ctl().args(["check", "--json"]));
    let findings = report["findings"].as_array().unwrap();
    assert!(
        report["errors"] == 0
            && findings
                .iter()
                .any(|finding| finding["line"] == 2 && finding["severity"] == "warning")
    );
    assert_eq!(check(&Site::empty()).0, 1);
}

#[test]
fn no_real_key_is_called_broken() {
    for sample in samples() {
        assert!(!check(&Site::empty().filled_from(&sample)).1.contains("broken"), "{sample:?}");
    }
}

#[test]
fn each_fault_in_a_line_is_named_with_its_place() {
    let key = KeyPair::new("c");
    let (line, blob) = (key.line(), key.blob());
    for (map, added, status, finding) in [
        (
            "passwd",
            "bob:*:-1:1:::",
            1,
            "2: error: skipped: the uid is not a number from 0 to 4294967294",
        ),
        ("passwd", "b\0b:*:5000:5000:::", 1, "2: error: skipped: the line holds a NUL byte"),
        ("passwd", "bob:*:5000:5000:::\r", 0, "2: warning: repaired: the line ends in CRLF"),
        ("passwd", "bob:*:5000:5000::: ", 0, "2: warning: repaired: the line ends in blanks"),
        (
            "passwd",
            "bob:*:5000:5000:a:b:/h:/s",
            0,
            "2: warning: repaired: the full name holds a colon",
        ),
        ("passwd", "jdoe:*:5000:5000:::", 1, "2: error: duplicate name jdoe; line 1 wins"),
        (
            "passwd",
            "b\x1bb:*:10001:5000:::",
            1,
            r"2: error: duplicate uid 10001 for b\x1bb; line 1 wins",
        ),
        ("passwd", "bob:*:0:5000:::", 1, "2: error: bob has uid 0"),
        ("passwd", "bob:*:5000:0:::", 1, "2: error: bob has gid 0"),
        (
            "passwd",
            "daemon:*:5000:5000:::",
            1,
            "2: error: daemon clashes with the local daemon in /etc/passwd, who has uid 1, not 5000",
        ),
        (
            "passwd",
            "bob:*:1:5000:::",
            1,
            "2: error: bob clashes with the local daemon in /etc/passwd: both have uid 1",
        ),
        (
            "passwd",
            "bob:x:5000:5000:::",
            1,
            "2: error: bob has the password x but no shadow entry, so pam_unix refuses even a login by key",
        ),
        (
            "group",
            "g:*:5000:jdoe ,root",
            0,
            "3: warning: repaired: a member's name has blanks around it",
        ),
        ("group", "g:*:10000:", 1, "3: error: duplicate gid 10000 for g; line 1 wins"),
        (
            "group",
            "sudo:*:27:jdoe",
            0,
            "3: warning: sudo adds members to the local group of that name",
        ),
        ("group", "g:*:0:", 1, "3: error: g has gid 0"),
        (
            "group",
            "sudo:*:5000:",
            1,
            "3: error: sudo clashes with the local sudo in /etc/group, who has gid 27, not 5000",
        ),
        ("shadow", "bob:*:-1::::::", 0, "2: warning: repaired: -1 is read as unset"),
        ("shadow", "jdoe:*:::::::", 1, "2: error: duplicate name jdoe; line 1 wins"),
        ("sshkey", &format!("root:{line}"), 1, "2: error: keys for root"),
        ("sshkey", &format!("ghost:{line}"), 0, "2: warning: keys of the unknown user ghost"),
        ("sshkey", "jdoe:['cut", 1, "2: error: skipped: the key list is malformed or cut short"),
        (
            "sshkey",
            &format!("jdoe:['{line}', 'words']"),
            1,
            "2: error: key 2 of jdoe is broken: it is not of the form [options] type base64 [comment]",
        ),
        (
            "sshkey",
            &format!("jdoe:ssh-ed25519 {}", &blob[..67]),
            1,
            "2: error: key 1 of jdoe is broken: its base64 is damaged",
        ),
        (
            "sshkey",
            &format!("jdoe:ssh-ed25519 {}", &blob[..64]),
            1,
            "2: error: key 1 of jdoe is broken: it is cut short",
        ),
        (
            "sshkey",
            &format!("jdoe:ssh-rsa {blob}"),
            1,
            "2: error: key 1 of jdoe is broken: it is of another type than its line says",
        ),
    ] {
        let site = seed();
        let (_, usual) = check(&site);
        writeln!(File::options().append(true).open(site.text(map)).unwrap(), "{added}").unwrap();
        let (code, findings) = check(&site);
        assert_eq!(
            (code, findings.replacen(&usual, "", 1)),
            (status, format!("{map}.cache:{finding}\n"))
        );
    }
}

#[test]
fn each_fault_of_a_file_is_named() {
    for (plant, status, finding) in [
        ("chmod 666 passwd.cache", 1, "passwd.cache: error: not trusted: it is world-writable"),
        ("chmod 600 group.cache*", 0, "group.cache: warning: not world-readable"),
        ("chmod 777 .", 1, "passwd.cache: error: its folder is world-writable"),
        (
            "echo 'jdoe:$6$salt$0123456789:::::::' >shadow.cache; chmod 644 shadow.cache",
            1,
            "shadow.cache: error: world-readable, and holds",
        ),
        (
            "rm shadow.cache*",
            0,
            "passwd.cache:1: warning: the password is x on 1 line but there is no shadow map",
        ),
        (
            r"sed -i '1s/^/\xef\xbb\xbf/' passwd.cache",
            0,
            "passwd.cache:1: warning: repaired: the file starts with a byte-order mark",
        ),
        (
            "iconv -t UTF-16 group.cache >new; cat new >group.cache",
            1,
            "group.cache: error: encoded as UTF-16",
        ),
        ("echo >>passwd.cache", 0, "passwd.cache.idx: warning: stale"),
        ("touch passwd.cache", 0, "passwd.cache.idx: warning: made from a copy"),
        (
            "chmod u+w $i; printf X | dd of=$i bs=1 seek=130 conv=notrunc",
            1,
            "passwd.cache.idx: error: damaged",
        ),
        (
            r"chmod u+w $i; printf '\2' | dd of=$i bs=1 seek=8 conv=notrunc",
            0,
            "passwd.cache.idx: warning: of another format version",
        ),
        ("chmod 666 $i", 1, "passwd.cache.idx: error: not trusted"),
        ("chmod 444 shadow.cache.idx", 1, "shadow.cache.idx: error: more readable than its map"),
        ("rm sshkey.cache", 0, "sshkey.cache.idx: warning: this index has no map"),
    ] {
        let site = seed();
        site.index();
        assert!(!check(&site).1.contains(finding));
        sh(plant).env("i", "passwd.cache.idx").current_dir(&site.folder).ok();
        let (code, findings) = check(&site);
        assert!(code == status && findings.contains(finding), "{plant}: {code}, {findings}");
    }
}

#[test]
#[ignore = "needs root"]
fn an_unsafe_owner_is_named() {
    on_node(|| {
        let site = seed();
        sh("chown 4000 . passwd.cache; chgrp 4000 group.cache; chmod 664 group.cache")
            .current_dir(&site.folder)
            .ok();
        let (code, findings) = check(&site);
        assert!(
            code == 1
                && findings.contains("passwd.cache: error: not trusted: its owner, uid 4000,"),
            "{findings}"
        );
        assert!(findings.contains("group.cache: error: writable by gid 4000"), "{findings}");
        assert!(
            findings.contains("group.cache: warning: its folder, owned by 4000:0,"),
            "{findings}"
        );
        let as_owner = site
            .command("setpriv")
            .args(["--reuid", "4000"])
            .arg(rig::built::program("nsscachectl"))
            .arg("check")
            .run();
        assert!(
            as_owner.stdout.contains("passwd.cache: warning: its owner is uid 4000"),
            "{as_owner:?}"
        );
    });
}
