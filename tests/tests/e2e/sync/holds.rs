//! Holds and older data, from real slapd to `status`. The rules are tested in `libs/sync/src/guard`.

use std::net::TcpListener;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use rig::node::on_node;
use rig::slapd::SUFFIX;
use rig::ssh::KeyPair;

use super::*;

fn users_with_keys(count: u32) -> String {
    let key = KeyPair::new("key").line();
    let one = |n| {
        user(&format!("uid=u{n}"), &format!("u{n}"), 20_000 + n, &format!("sshPublicKey: {key}\n"))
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
fn a_lock_file_that_any_user_could_open_holds_nothing_up() {
    on_node(|| {
        let _slapd = serve(&(users_with_keys(3) + &lab(&[])));
        sh("ssh-keygen -q -t ed25519 -N '' -f /tmp/key; mkdir -p /tmp/feed /etc/nsscache").ok();
        let ours = [
            "/tmp/feed/.lock",
            "/etc/nsscache/.nsscache-pull-lock",
            "/etc/nsscache/.nsscache-policy-lock",
        ];
        let [pid_file, ours @ ..] = ["/run/nsscache", ours[0], ours[1], ours[2]].map(|path| {
            fs::write(path, "").unwrap();
            fs::File::open(path).unwrap()
        });
        ours.iter().for_each(|file| file.lock().unwrap());
        let (l_type, l_whence) = (libc::F_RDLCK as _, libc::SEEK_SET as _);
        let whole = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
        fcntl(&pid_file, FcntlArg::F_SETLK(&whole)).unwrap();
        sh("timeout 60 sh -ec 'nsscachectl sync --feed /tmp/feed --sign-key /tmp/key; nsscachectl deny u1
            nsscachectl pull /tmp/feed --trust /tmp/key.pub'")
        .ok();
        assert_eq!(
            sh("stat -c %a /run/nsscache /tmp/feed/.lock /etc/nsscache/.*-lock | sort -u").ok(),
            "600\n"
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_map_that_the_server_fails_holds_up_no_lock_in_a_run_or_a_follower() {
    on_node(|| {
        rig::node::install();
        let busy = format!(
            "moduleload retcode\n{}overlay retcode\nretcode-parent ou=busy,{SUFFIX}\nretcode-item cn=x 51\n",
            rig::slapd::SYNCPROV
        );
        let slapd = Slapd::start(&(TREE.to_owned() + &users_with_keys(3) + &lab(&[])), &busy);
        configure_with_locks(&slapd.uri, "");
        sync();
        let config = fs::read_to_string("/etc/nsscache.conf").unwrap();
        configure(&config.replace("ou=groups", "cn=x,ou=busy"), "");
        slapd.modify(&locking(0));
        assert_fails("the group map stays as it was");
        assert!(!has_keys(0));
        let _follower =
            sh("exec nsscachectl sync --follow --every 1h >/dev/null 2>&1").in_background();
        for number in [1, 2] {
            slapd.modify(&locking(number));
            rig::wait_until("the lock is out", || !has_keys(number));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_further_server_or_source_that_hangs_holds_up_no_lock_in_a_run_or_a_follower() {
    on_node(|| {
        rig::node::install();
        let slapd = Slapd::start(
            &(TREE.to_owned() + &users_with_keys(7) + &lab(&[])),
            rig::slapd::SYNCPROV,
        );
        configure_with_locks(&slapd.uri, "");
        sync();
        let (config, _silent) = (
            fs::read_to_string("/etc/nsscache.conf").unwrap(),
            TcpListener::bind("127.0.0.1:391").unwrap(),
        );
        let of_ldap = "ldap_uri = ldap://127.0.0.1:391\nldap_timelimit = 3600";
        let of_http = "source = http\nhttp_group_url = http://127.0.0.1:391/group";
        for (first, groups, flags) in [(0, of_ldap, ""), (2, of_http, ""), (4, of_ldap, "--follow")]
        {
            configure(&config.replace("[group]", &format!("[group]\n{groups}")), "");
            let _sync =
                sh(&format!("exec nsscachectl sync {flags} >/dev/null 2>&1")).in_background();
            for number in [first, first + 1] {
                slapd.modify(&locking(number));
                rig::wait_until("the lock is out", || !has_keys(number));
            }
        }
        assert!(has_keys(6) && text("group").starts_with("lab:"));
    });
}
