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
fn a_copy_of_a_user_or_a_group_gets_nothing_even_while_the_holder_is_faulty() {
    on_node(|| {
        let ann = user("uid=ann", "ann", 30_000, &key_of("ann"));
        let slapd = serve(&[many_users(2), ann, lab(&["ann"])].concat());
        sync();
        let before = maps();
        // Each comes first by its DN, and the groups also by their gids.
        let twin_group = |rdn: &str, name: &str, gid: u32| {
            group(name, gid, &format!("ou: {rdn}\nmemberUid: u0\n"))
                .replace(&format!("dn: cn={name}"), &format!("dn: ou={rdn}"))
        };
        let mallory = key_of("mallory");
        slapd.modify(
            &[
                user("cn=a1", "ann", 30_000, &mallory),
                user("cn=a2", "aaron", 30_000, &mallory),
                user("cn=a3", "Ann", 29_000, &mallory),
                twin_group("a", "lab", 9_000),
                twin_group("b", "LAB", 9_001),
                group("earlier", 10_000, "memberUid: u0\n"),
            ]
            .concat(),
        );
        assert_eq!(sync().matches(": duplicate ").count(), 6);
        assert_eq!(maps(), before);
        let told = ctl(&["doctor", "aaron"]).run().stdout;
        assert!(
            told.contains("the sync skipped aaron (cn=a2,") && told.contains("duplicate uid"),
            "{told}"
        );

        slapd.modify(&replacing("uid=ann", "loginShell", "/bin/a:b"));
        assert!(sync().contains("its shell holds a colon"));
        assert_eq!(
            (text("passwd").contains(":30000:"), &*text("group")),
            (false, "lab:*:10000:\n")
        );
        assert_eq!(key_owners("ann") + &key_owners("aaron"), "");
        slapd.modify(&replacing("uid=ann", "loginShell", ""));
        sync();
        assert_eq!(maps(), before);
    });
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
    });
}

#[test]
#[ignore = "needs root"]
fn a_leavers_id_goes_on_with_a_warning_and_an_account_made_again_without_one() {
    on_node(|| {
        let slapd = serve(&(many_users(3) + &lab(&[])));
        sync();
        delete(&slapd, 0..2);
        slapd.modify(&user("cn=again", "u0", 20_000, ""));
        assert_eq!(sync(), "");
        slapd.modify(&user("uid=heir", "heir", 20_001, ""));
        let warned = sync();
        assert!(
            warned.contains("now owns") && warned.contains("has the uid 20001 of \"u1\""),
            "{warned}"
        );
        assert_eq!(sh("id -u u0; id -u heir").ok(), "20000\n20001\n");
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
        let _slapd = serve(&(many_users(2) + &lab(&[])));
        sync();
        sh("cp -a /etc/nsscache /tmp/sound").ok();
        let ledger = ".nsscache-ledger";
        for (file, plant, cause) in [
            ("passwd.cache", "rm $file; mkdir $file", "Is a directory"),
            ("group.cache", "rm $file; ln -s $file $file", "Too many levels"),
            (".nsscache-departed", "mkdir $file", "Is a directory"),
            (ledger, "rm $file; mkdir $file", "Is a directory"),
            (ledger, ": >$file", "line 1: not the heading"),
            (ledger, "truncate -s -3 $file", "line 4: it is cut short"),
            (ledger, "sed -i '1s/1/2/' $file", "from a later release"),
        ] {
            sh(plant).env("file", file).current_dir("/etc/nsscache").ok();
            assert!(assert_fails_unchanged(cause).stderr.contains(file));
            sh("rm -r /etc/nsscache; cp -a /tmp/sound /etc/nsscache").ok();
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_new_person_at_a_leavers_dn_does_not_get_her_keys() {
    on_node(|| {
        let slapd = serve(&(user("uid=ann", "ann", 30_000, &key_of("ann")) + &lab(&[])));
        sync();
        slapd.modify(
            &(dn("uid=ann") + "changetype: delete\n\n" + &user("uid=ann", "ann", 30_001, "")),
        );
        assert!(ctl(&["sync", "-m", "passwd"]).run().stderr.contains("a name that another id had"));
        assert_eq!((key_owners("ann"), text("shadow")), (String::new(), "ann:*:::::::\n".into()));
    });
}

#[test]
#[ignore = "needs root"]
fn with_no_ledger_an_empty_copy_does_not_pass_for_a_holder_who_has_changed() {
    on_node(|| {
        let slapd = serve(&(user("uid=ann", "ann", 30_000, &key_of("old")) + &lab(&[])));
        sync();
        let added =
            format!("{}changetype: modify\nadd: sshPublicKey\n{}\n", dn("uid=ann"), key_of("new"));
        slapd.modify(&(added + &user("cn=a1", "ann", 30_000, "")));
        fs::remove_file("/etc/nsscache/.nsscache-ledger").unwrap();
        sync();
        assert_eq!(key_owners("ann").lines().count(), 2);

        slapd.modify(
            &(replacing("cn=a1", "loginShell", "a:b") + &dn("uid=ann") + "changetype: delete\n"),
        );
        assert!(ctl(&["sync", "--force-write"]).run().stderr.contains("a duplicate until now"));
    });
}

#[test]
#[ignore = "needs root"]
fn names_that_come_together_and_differ_in_case_alone_get_a_warning() {
    on_node(|| {
        let twin = group("LAB", 10_001, "ou: twin\n").replace("dn: cn=LAB", "dn: ou=twin");
        let _slapd = serve(&[many_users(1), lab(&[]), twin].concat());
        assert!(sync().contains("sudo takes the two for one: 1 group: group \"LAB\""));
    });
}
