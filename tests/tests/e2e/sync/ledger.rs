//! An account belongs to one entry.

use rig::node::on_node;
use rig::ssh::KeyPair;

use super::*;

fn key_of(comment: &str) -> String {
    format!("sshPublicKey: {}\n", KeyPair::new(comment).line())
}

/// The comments of the keys that open this account.
fn key_owners(name: &str) -> String {
    sh("nsscache-authkeys $name | cut -d' ' -f3").env("name", name).ok()
}

fn maps() -> [String; 4] {
    ["passwd", "group", "shadow", "sshkey"].map(text)
}

#[test]
#[ignore = "needs root"]
fn a_reload_a_lost_ledger_and_a_rename_change_no_owner() {
    on_node(|| {
        let ann = user("uid=ann", "ann", 30_000, &key_of("ann"));
        let twin = user("cn=a1", "ann", 30_000, &key_of("mallory"));
        let slapd = serve(&[&*ann, &lab(&["ann"])].concat());
        sync();
        slapd.modify(&twin);
        sync();
        let (before, ledger) = (maps(), fs::read("/etc/nsscache/.nsscache-ledger").unwrap());

        drop(slapd);
        let slapd = serve(&[twin, ann, lab(&["ann"])].concat());
        assert_eq!(sync().lines().count(), 1);
        assert_eq!(maps(), before);
        assert_ne!(fs::read("/etc/nsscache/.nsscache-ledger").unwrap(), ledger);
        fs::remove_file("/etc/nsscache/.nsscache-ledger").unwrap();
        sync();
        assert_eq!(maps(), before);

        slapd.modify(&format!(
            "{}changetype: modrdn\nnewrdn: uid=zoe\ndeleteoldrdn: 1\n",
            dn("uid=ann")
        ));
        assert!(!sync().contains("owns"));
        assert_eq!(sh("id -u zoe; id -u ann || true").ok(), "30000\n");
        assert_eq!(key_owners("zoe") + &key_owners("ann"), "ann\n");

        slapd.modify(&user("cn=a2", "aaron", 30_000, ""));
        sync();
        assert_eq!(sh("id -nu 30000; id aaron || true").ok(), "zoe\n");
        let told = ctl(&["doctor", "aaron"]).run().stdout;
        assert!(
            told.contains("the sync skipped aaron (cn=a2,") && told.contains("duplicate uid"),
            "{told}"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn of_two_names_the_one_in_the_dn_wins_unless_she_is_known_by_the_other() {
    on_node(|| {
        let both = user("uid=real", "alias", 30_000, "uid: real\n");
        let slapd = serve(&[both, user("uid=old", "old", 30_001, ""), lab(&[])].concat());
        sync();
        slapd.modify(&format!(
            "{}changetype: modrdn\nnewrdn: uid=new\ndeleteoldrdn: 0\n",
            dn("uid=old")
        ));
        for forget in ["true", "rm /etc/nsscache/.nsscache-ledger"] {
            sh(forget).ok();
            sync();
            assert_eq!(sh("id -nu 30000; id -nu 30001").ok(), "real\nold\n");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn what_cannot_be_read_stops_the_run() {
    on_node(|| {
        let slapd = serve(&(many_users(2) + &lab(&[])));
        sync();
        sh("cp -a /etc/nsscache /tmp/sound").ok();
        let ledger = ".nsscache-ledger";
        for (file, plant, cause) in [
            ("passwd.cache", "rm $file; mkdir $file", "Is a directory"),
            ("group.cache", "rm $file; ln -s $file $file", "Too many levels"),
            (".nsscache-departed", "mkdir $file", "Is a directory"),
            (ledger, "rm $file; mkdir $file", "Is a directory"),
        ] {
            sh(plant).env("file", file).current_dir("/etc/nsscache").ok();
            assert!(assert_fails_unchanged(cause).stderr.contains(file));
            sh("rm -r /etc/nsscache; cp -a /tmp/sound /etc/nsscache").ok();
        }

        // A damaged ledger is kept for the operator, and holds up no removal.
        sh("echo damaged >/etc/nsscache/.nsscache-ledger").ok();
        delete(&slapd, 0..1);
        let ran = ctl(&["sync"]).run();
        assert!(ran.code == Some(1) && ran.stderr.contains("line 1: not the heading"), "{ran:?}");
        assert_eq!(
            sh("cd /etc/nsscache; cut -d: -f1 passwd.cache .nsscache-ledger").ok(),
            "u1\ndamaged\n"
        );
    });
}
