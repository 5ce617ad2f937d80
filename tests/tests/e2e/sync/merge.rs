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
        both.staff.modify(&leaving("alice"));
        assert!(sync().contains("may_take_ids_of"));
        assert!(!opens(&guest_key));
        both.configure("", "merge = nsscache.conf");
        assert_fails_unchanged("has a `merge` of its own");
        both.configure("", "may_take_ids_of = nsscache");
        sync();
        assert!(opens(&guest_key));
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
