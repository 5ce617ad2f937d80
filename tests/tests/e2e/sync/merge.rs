//! Two directories as one, each on a slapd of its own. They even share their DNs.

use rig::node::{self, on_node};
use rig::slapd::SYNCPROV;
use rig::ssh::{KeyPair, Sshd};
use rig::wait_until;

use super::*;

struct Both {
    staff: Slapd,
    guests: Slapd,
}

fn serve_both(staff: &str, guests: &str) -> Both {
    node::install();
    let settings = format!("sizelimit unlimited\n{SYNCPROV}");
    fs::create_dir("/tmp/guests").unwrap();
    fs::write("/tmp/guests/data.ldif", [TREE, &group("visitors", 30_000, ""), guests].concat())
        .unwrap();
    let both = Both {
        staff: Slapd::start(&[TREE, staff].concat(), &settings),
        guests: Slapd::serve("/tmp/guests", &settings, 1389),
    };
    both.configure("", "");
    both
}

impl Both {
    fn configure(&self, staff: &str, guests: &str) {
        configure(&Slapd::config(&self.guests.uri), &format!("ldap_retry_max = 1\n{guests}"));
        fs::rename("/etc/nsscache.conf", "/etc/guests.conf").unwrap();
        configure(
            &Slapd::config(&self.staff.uri),
            &format!("ldap_retry_max = 1\nmerge = guests.conf\n{staff}"),
        );
    }
}

fn member(name: &str, uid: u32, more: &str) -> String {
    user(&format!("uid={name}"), name, uid, more)
}

fn guest(name: &str, uid: u32, more: &str) -> String {
    member(name, uid, &format!("gidNumber: 30000\n{more}"))
}

fn leaving(name: &str) -> String {
    dn(&format!("uid={name}")) + "changetype: delete\n\n"
}

/// Each with her uid.
fn users() -> String {
    sh("cut -d: -f1,3 /etc/nsscache/passwd.cache | xargs").ok().trim().into()
}

#[track_caller]
fn assert_fails_naming(directory: &str, cause: &str) {
    let name = format!("the directory {directory} keeps");
    for ran in [ctl(&["sync"]).run(), ctl(&["status"]).run()] {
        assert!(
            ran.code == Some(1) && ran.stderr.contains(&name) && ran.stderr.contains(cause),
            "{ran:?}"
        );
    }
}

#[test]
#[ignore = "needs root"]
fn a_guests_key_never_opens_her_namesakes_account() {
    on_node(|| {
        let [staff_key, guest_key] = ["staff", "guest"].map(KeyPair::new);
        let with = |key: &KeyPair| format!("loginShell: /bin/sh\nsshPublicKey: {}\n", key.line());
        let guests = guest("alice", 20_001, &(with(&guest_key) + "userPassword: {CRYPT}guests\n"))
            + &guest("gus", 30_001, &with(&guest_key));
        let staff = member("alice", 20_001, &with(&staff_key))
            + &member("bob", 20_002, "")
            + &lab(&["alice"]);
        let mut both = serve_both(
            &staff,
            &(guests + &group("club", 30_001, "memberUid: alice\nmemberUid: gus\n")),
        );
        assert!(
            sync().contains("([guests] uid=alice,ou=users,dc=example,dc=local): duplicate name")
        );
        let sshd = Sshd::with_key_command("%u");
        let opens = |key| sshd.login("alice", key, "true").is_some();
        assert!(
            opens(&staff_key)
                && !opens(&guest_key)
                && sshd.login("gus", &guest_key, "true").is_some()
        );
        assert_eq!(
            sh("id -Gn alice gus; getent shadow alice").ok(),
            "lab\nvisitors club\nalice:*:::::::\n"
        );
        for (user, directory) in [("alice", "nsscache"), ("gus", "guests")] {
            assert!(
                ctl(&["doctor", user])
                    .run()
                    .stdout
                    .contains(&format!("comes from the directory {directory}"))
            );
        }

        both.staff.stop();
        assert_fails_naming("nsscache", "refused");
        assert!(opens(&staff_key) && !opens(&guest_key));
        both.staff.restart();
        for change in [
            replacing("uid=alice", "sshPublicKey", ""),
            replacing("uid=alice", "homeDirectory", "/a:b"),
            leaving("alice"),
            String::new(),
        ] {
            both.staff.modify(&change);
            sync();
            assert!(!opens(&guest_key), "{change}");
        }
        assert!(sync().contains("may_take_ids_of"));
        both.configure("", "may_take_ids_of = nsscache");
        sync();
        assert!(opens(&guest_key));
    });
}

#[test]
#[ignore = "needs root"]
fn the_higher_wins_what_both_bring_and_a_holder_keeps_what_she_has() {
    on_node(|| {
        let both = serve_both(
            &(member("zoe", 20_001, "") + &lab(&[])),
            &(guest("abe", 20_001, "") + &guest("Zoe", 30_002, "") + &guest("gus", 30_001, "")),
        );
        sync();
        assert_eq!(users(), "gus:30001 zoe:20001");
        both.staff.modify(
            &(member("gus", 20_002, "")
                + &member("sam", 30_001, "")
                + &group("visitors", 10_001, "")),
        );
        assert_eq!(
            sync().matches("([guests] uid=gus,ou=users,dc=example,dc=local) wins").count(),
            2
        );
        assert_eq!(
            (&*users(), &*text("group")),
            ("gus:30001 zoe:20001", "lab:*:10000:\nvisitors:*:30000:\n")
        );

        both.configure("", "name_suffix = -g\nid_range = 30000-30001");
        both.guests.modify(&group("club", 30_001, "memberUid: gus\n"));
        assert!(sync().contains("its uid 30002 is outside id_range"));
        assert_eq!(users(), "gus:20002 gus-g:30001 zoe:20001");
        assert_eq!(sh("id -Gn gus-g gus").ok(), "visitors-g club-g\nlab\n");
    });
}

#[test]
#[ignore = "needs root"]
fn no_directory_joins_anothers_groups_or_names_its_users_unless_the_site_says_so() {
    on_node(|| {
        let guests = [
            member("pat", 30_002, ""),
            guest("gus", 30_001, ""),
            group("lab", 30_005, "memberUid: gus\n"),
            group("club", 30_001, "memberUid: ann\n"),
        ];
        let staff = member("ann", 20_001, "")
            + &member("bo", 20_002, "gidNumber: 10002\n")
            + &lab(&["ann"])
            + &group("admins", 10_001, "memberUid: gus\n");
        let mut both =
            serve_both(&staff, &(guests.concat() + &group("bos", 10_002, "memberUid: gus\n")));
        let warnings = sync();
        assert!(
            warnings.contains("may_join_groups") && warnings.contains("may_name_users_of"),
            "{warnings}"
        );
        assert_eq!(users(), "ann:20001 bo:20002 gus:30001");
        assert_eq!(
            text("group"),
            "admins:*:10001:\nclub:*:30001:\nlab:*:10000:ann\nvisitors:*:30000:\n"
        );

        both.configure(
            "may_name_users_of = guests",
            "may_join_groups = lab\nmay_name_users_of = nsscache",
        );
        assert_eq!(sync(), "");
        let (all, groups) = ("ann:20001 bo:20002 gus:30001 pat:30002", text("group"));
        assert_eq!(
            groups,
            "admins:*:10001:gus\nbos:*:10002:gus\nclub:*:30001:ann\nlab:*:10000:ann,gus\nvisitors:*:30000:\n"
        );
        both.guests.stop();
        assert_fails_naming("guests", "refused");
        assert_eq!((&*users(), &text("group")), (all, &groups));
        both.guests.restart();
        both.staff.stop();
        both.guests.modify(&leaving("gus"));
        assert_fails_naming("nsscache", "refused");
        assert_eq!(text("group"), groups.replace(",gus", "").replace("gus", ""));
    });
}

#[test]
#[ignore = "needs root"]
fn one_that_is_down_or_refused_keeps_its_entries_and_holds_up_no_other() {
    on_node(|| {
        let key = format!(
            "sshPublicKey: {}\nuserPassword: {{CRYPT}}hash\nshadowMax: 90\n",
            KeyPair::new("").line()
        );
        let guests: String = (0..15).map(|n| guest(&format!("g{n}"), 30_001 + n, &key)).collect();
        let mut both = serve_both(
            &(many_users(200) + &lab(&[])),
            &(guests + &guest("gone", 30_100, "shadowExpire: 1\n")),
        );
        both.staff.stop();
        assert_fails_unchanged("a first run needs the directory nsscache");
        both.staff.restart();
        sync();
        let of_guests = || sh("cd /etc/nsscache; grep -h '^[gv]' *.cache").ok();
        let before = of_guests();

        both.guests.stop();
        delete(&both.staff, 0..1);
        both.staff.modify(&member("g1", 21_000, ""));
        assert_fails_naming("guests", "refused");
        assert!(of_guests() == before && !text("passwd").contains("u0:"));

        // Beside the staff, these would pass for a few.
        both.guests.restart();
        both.guests.modify(&(2..15).map(|n| leaving(&format!("g{n}"))).collect::<String>());
        delete(&both.staff, 1..2);
        assert!(ctl(&["sync", "--dry-run"]).run().stdout.contains("g14"));
        assert_fails_naming("guests", "passwd would lose 13 of its 16");
        assert!(of_guests() == before && !text("passwd").contains("u1:"));
        ctl(&["sync", "--allow-removed", "13"]).run();
        assert!(users().starts_with("g0:30001 g1:30002 gone:30100 u10:"));
        ctl(&["status"]).ok();
    });
}

#[test]
#[ignore = "needs root"]
fn both_are_followed_also_while_one_is_down() {
    on_node(|| {
        let mut both = serve_both(
            &(many_users(3) + &lab(&[])),
            &(guest("gus", 30_001, "") + &guest("gil", 30_002, "")),
        );
        both.configure("follow_heartbeat_seconds = 0.3", "");
        let _follower =
            sh("exec nsscachectl sync --follow --every 1s >/dev/null 2>&1").in_background();
        let has = |user: &str| sh(&format!("id {user}")).run().code == Some(0);
        wait_until("it has synced", || has("gus"));
        both.guests.modify(&leaving("gil"));
        wait_until("the guest has gone", || !has("gil"));
        both.guests.stop();
        delete(&both.staff, 0..1);
        wait_until("it goes on and says so", || {
            !has("u0") && ctl(&["status"]).run().stderr.contains("the directory guests")
        });
        assert!(has("gus"));
        both.guests.restart();
        wait_until("all is well", || ctl(&["status"]).run().code == Some(0));
    });
}

#[test]
#[ignore = "needs root"]
fn a_fault_in_the_terms_is_named_with_its_file_and_line() {
    on_node(|| {
        let both = serve_both(&(many_users(1) + &lab(&[])), "");
        for (setting, cause) in [
            ("id_range = 9-1", "guests.conf:5: id_range: \"9-1\" is not of the form"),
            ("name_suffix = :x", "guests.conf:5: name_suffix: it holds a colon"),
            ("may_name_users_of = staff", "\"staff\" is none of the directories nsscache, guests"),
            ("merge = nsscache.conf", "has a `merge` of its own"),
        ] {
            both.configure("", setting);
            assert_fails_unchanged(cause);
        }
    });
}
