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
    let home = if more.contains("homeDirectory") {
        String::new()
    } else {
        format!("homeDirectory: /home/{name}\n")
    };
    user(&format!("uid={name}"), name, uid, &(home + more))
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
        assert_eq!(
            sh("id -Gn gus-g gus; echo ~gus-g").ok(),
            "visitors-g club-g\nlab\n/home/gus-g\n"
        );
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
        assert_eq!((&*sync(), &*sync()), ("", ""));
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
        let key = |n| {
            format!(
                "sshPublicKey: {}\nuserPassword: {{CRYPT}}hash\nshadowMax: 90\n",
                KeyPair::new(&format!("k{n}")).line()
            )
        };
        let guests: String =
            (0..15).map(|n| guest(&format!("g{n}"), 30_001 + n, &key(n))).collect();
        let mut both = serve_both(
            &(many_users(200) + &lab(&[])),
            &(guests + &guest("gone", 30_100, "description: off\n")),
        );
        both.configure("", "ldap_disabled_filter = (description=off)");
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
        assert_eq!((of_guests(), text("passwd").contains("u0:")), (before.clone(), false));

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

#[test]
#[ignore = "needs root"]
fn a_guest_gets_no_home_or_gid_that_is_or_was_the_staffs() {
    on_node(|| {
        let staff = member("ann", 20_001, "")
            + &lab(&[])
            + &group("old", 10_001, "")
            + &group("ops", 100, "");
        let both = serve_both(&staff, &guest("gus", 30_001, ""));
        both.configure("allow_privileged = ops", "");
        sync();
        both.staff.modify("dn: cn=old,ou=groups,dc=example,dc=local\nchangetype: delete\n");
        sync();
        let guests = [
            guest("abe", 30_002, "homeDirectory: /home//ann/\n"),
            guest("bea", 30_003, "homeDirectory: /home/x/../ann\n"),
            member("cy", 30_004, "gidNumber: 10001\n"),
            member("di", 30_005, "gidNumber: 100\n"),
            guest("ed", 30_006, "homeDirectory: /nonexistent\n"),
        ];
        both.guests.modify(&guests.concat());
        both.staff.modify(
            &(member("sam", 20_002, "homeDirectory: /home/gus\n")
                + &member("svc", 20_003, "homeDirectory: /nonexistent\n")),
        );
        let warnings = sync();
        assert_eq!(users(), "ann:20001 ed:30006 gus:30001 svc:20003", "{warnings}");
        assert!(warnings.contains("its gid 10001 has been that of \"old\""), "{warnings}");
    });
}

#[test]
#[ignore = "needs root"]
fn an_account_stays_with_its_directory_when_the_ledger_is_lost_or_the_files_change() {
    on_node(|| {
        let both = serve_both(
            &(member("ann", 20_001, "") + &member("bo", 20_002, "") + &lab(&[])),
            &guest("gus", 30_001, ""),
        );
        sync();
        fs::remove_file("/etc/nsscache/.nsscache-ledger").unwrap();
        both.staff.modify(&leaving("bo"));
        both.guests.modify(&guest("bo", 20_002, ""));
        assert!(sync().contains("may_take_ids_of"));
        assert_eq!(users(), "ann:20001 gus:30001");

        let swapped = "sed -i /^merge/d /etc/nsscache.conf; sed -i '/DEFAULT/a merge = nsscache.conf' /etc/guests.conf
            nsscachectl sync --config-file /etc/guests.conf";
        assert!(sh(swapped).run().stderr.contains("is now the first"));
        assert_eq!(users(), "ann:20001 gus:30001");

        let rename = |settings| {
            both.configure("merge = others.conf", settings);
            fs::rename("/etc/guests.conf", "/etc/others.conf").unwrap();
        };
        rename("");
        assert!(sync().contains("\"gus\" in the directory guests; may_take_ids_of"));
        assert_eq!(users(), "ann:20001");
        rename("may_take_ids_of = guests");
        sync();
        assert_eq!(users(), "ann:20001 gus:30001");
    });
}

#[test]
#[ignore = "needs root"]
fn a_directory_answers_for_the_members_that_it_adds_and_a_leaver_stays_out() {
    on_node(|| {
        let guests: String = (0..30).map(|n| guest(&format!("g{n}"), 30_001 + n, "")).collect();
        let members: String = (0..30).map(|n| format!("memberUid: g{n}\n")).collect();
        let staff = member("ann", 20_001, "")
            + &member("bo", 20_002, "")
            + &member("cy", 20_003, "")
            + &lab(&["bo"]);
        let mut both = serve_both(&staff, &(guests + &group("lab", 30_001, &members)));
        both.configure("", "may_join_groups = lab");
        sync();
        both.guests.modify("dn: cn=lab,ou=groups,dc=example,dc=local\nchangetype: delete\n");
        both.staff.modify(&leaving("bo"));
        assert_fails_naming("guests", "memberships");
        assert!(!users().contains("bo:"));

        ctl(&["sync", "--force-write"]).ok();
        both.staff.stop();
        assert_fails_naming("nsscache", "refused");
        both.staff.restart();
        sync();
        assert!(text("group").starts_with("lab:*:10000:\n"));
    });
}
