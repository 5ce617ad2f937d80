//! `nsscachectl check`.

use rig::node::on_node;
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
