//! Holds and older data, from real slapd to `status`. The rules are tested in `libs/sync/src/guard`.

use std::net::TcpListener;

use rig::node::on_node;
use rig::slapd::SUFFIX;

use super::*;

fn users_with_keys(count: u32) -> String {
    let one = |n| {
        user(
            &format!("uid=u{n}"),
            &format!("u{n}"),
            20_000 + n,
            &format!("sshPublicKey: ssh-ed25519 AAAA{n:04}\n"),
        )
    };
    (0..count).map(one).collect()
}

fn locking(number: u32) -> String {
    replacing(&format!("uid=u{number}"), "description", "locked")
}

fn configure_with_locks(uris: &str, more: &str) {
    configure(
        &Slapd::config(uris),
        &format!("ldap_disabled_filter = (description=locked)\n{more}"),
    );
}

fn has_keys(number: u32) -> bool {
    !sh(&format!("nsscache-authkeys u{number}")).ok().is_empty()
}

#[track_caller]
fn assert_fails(cause: &str) {
    for verb in ["sync", "status"] {
        let ran = ctl(&[verb]).run();
        assert!(ran.code == Some(1) && ran.stderr.contains(cause), "no {cause:?} in {ran:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn locks_pass_a_hold_and_the_commands_that_status_names_show_and_lift_it() {
    on_node(|| {
        let slapd = serve(&(users_with_keys(60) + &lab(&[])));
        configure_with_locks(&slapd.uri, "");
        sync();
        delete(&slapd, 0..20);
        slapd.modify(&String::from_iter((20..40).map(locking)));
        assert_fails("passwd would lose 20 of its 60 entries");
        delete(&slapd, 40..41);
        assert_fails("--allow-removed 20 lifts it");
        assert_eq!([19, 39, 40, 41].map(has_keys), [true, false, false, true]);

        assert_fails("`nsscachectl sync --dry-run` shows all");
        assert!(ctl(&["sync", "--dry-run"]).run().stdout.contains("u19"));
        ctl(&["sync", "--allow-removed", "20"]).ok();
        assert!(!has_keys(19) && ctl(&["status"]).run().code == Some(0));
    });
}

#[test]
#[ignore = "needs root"]
fn a_wrong_offset_renumbers_nobody_and_holds_up_no_lock() {
    on_node(|| {
        let slapd = serve(&(users_with_keys(20) + &lab(&[])));
        configure_with_locks(&slapd.uri, "");
        sync();
        let before = text("passwd");
        configure_with_locks(&slapd.uri, "ldap_offset = 5");
        slapd.modify(&locking(3));
        assert_fails("other ids, names or homes");
        assert!(text("passwd") == before && !has_keys(3) && has_keys(4));
        configure_with_locks(&slapd.uri, "");
        sync();
    });
}

#[test]
#[ignore = "needs root"]
fn a_replica_that_lags_gives_nothing_back_until_the_operator_says_so() {
    on_node(|| {
        let mut first = serve(&(users_with_keys(5) + &lab(&["u0", "u3"])));
        let copy = format!(
            "mkdir /tmp/replica; ldapsearch -xLLL -H {} -b {SUFFIX} '*' entryUUID entryCSN >/tmp/replica/data.ldif",
            first.uri
        );
        sh(&copy).ok();
        let replica = Slapd::serve("/tmp/replica", "", 390);
        configure_with_locks(&format!("{} {}", first.uri, replica.uri), "");
        sync();
        delete(&first, 0..1);
        first.modify(&(locking(1) + &replacing("uid=u2", "sshPublicKey", "")));
        first.modify(&format!(
            "dn: cn=lab,ou=groups,{SUFFIX}\nchangetype: modify\ndelete: memberUid\nmemberUid: u3\n"
        ));
        sync();

        first.stop();
        replica.modify(&locking(4));
        assert_fails("restored from a backup");
        assert_eq!([0, 1, 2, 3, 4].map(has_keys), [false, false, false, true, false]);
        assert_eq!(text("group"), "lab:*:10000:\n");
        ctl(&["sync", "--force-write"]).ok();
        sync();
        assert_eq!([0, 1, 2, 3, 4].map(has_keys), [true, true, true, true, false]);
    });
}

/// The server would get an hour, so a run that waited for it would outlast the test.
#[test]
#[ignore = "needs root"]
fn a_server_or_a_merged_directory_that_hangs_holds_up_no_lock() {
    on_node(|| {
        let slapd = serve(&(users_with_keys(3) + &lab(&[])));
        let _silent = TcpListener::bind("127.0.0.1:391").unwrap();
        configure_with_locks(
            &format!("ldap://127.0.0.1:391 {}", slapd.uri),
            "ldap_timelimit = 3600",
        );
        sh("timeout 60 nsscachectl sync").ok();
        assert!(has_keys(1));

        let guests = Slapd::config("ldap://127.0.0.1:391") + "ldap_timelimit = 3600\n";
        fs::write("/etc/guests.conf", guests).unwrap();
        configure_with_locks(&slapd.uri, "merge = guests.conf");
        slapd.modify(&locking(1));
        let _sync = sh("exec nsscachectl sync >/dev/null 2>&1").in_background();
        rig::wait_until("the lock is out", || !has_keys(1));
    });
}

#[test]
#[ignore = "needs root"]
fn no_user_can_open_a_lock_file_to_hold_the_sync_up() {
    on_node(|| {
        let _slapd = serve(&(users_with_keys(3) + &lab(&[])));
        // As the last release left it.
        sh("ssh-keygen -q -t ed25519 -N '' -f /tmp/key; touch /run/nsscache; chmod 644 /run/nsscache
            nsscachectl sync --feed /tmp/feed --sign-key /tmp/key; nsscachectl deny u1
            nsscachectl pull /tmp/feed --trust /tmp/key.pub --dir /tmp/node")
        .ok();
        let modes = "stat -c %a /run/nsscache /tmp/feed/.lock /tmp/node/.*-lock /etc/nsscache/.*-lock | sort -u";
        assert_eq!(sh(modes).ok(), "600\n");
    });
}
