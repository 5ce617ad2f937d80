//! Revocations that go from slapd's notice to a node without a generation.

use std::fs;
use std::process::Stdio;

use rig::nginx::{self, Nginx};
use rig::node::{self, on_node};
use rig::slapd::{SUFFIX, SYNCPROV, Slapd, TREE};
use rig::{Run, sh, wait_until};

use crate::machine::{Syslog, ctl};
use crate::sync::{configure, delete, lab, many_users, replacing, user};

const PULL: &str = "nsscachectl pull /srv/feed --trust /srv/key.pub --dir /srv/node";

#[test]
#[ignore = "needs root"]
fn a_lock_and_a_deletion_arrive_while_no_generation_can_and_a_namesakes_do_not() {
    on_node(|| {
        node::install();
        node::tmpfs("/srv", "mode=755");
        let slapd = Slapd::start(&format!("{TREE}{}{}", many_users(30), lab(&[])), SYNCPROV);
        configure(
            &Slapd::config(&slapd.uri),
            "ldap_disabled_filter = (gecos=gone)\nfollow_heartbeat_seconds = 1",
        );
        sh("ssh-keygen -q -t ed25519 -N '' -f /srv/key").ok();
        let _follower = sh("exec nsscachectl sync --follow --feed /srv/feed --sign-key /srv/key")
            .stdout(Stdio::null())
            .in_background();
        wait_until("there is a feed", || fs::exists("/srv/feed/manifest").unwrap());
        slapd.modify(&user("cn=twin", "u29", 40_000, ""));
        wait_until("the twin is skipped", || {
            sh("grep twin /etc/nsscache/.nsscache-ledger").run().code == Some(0)
        });
        let list = || {
            sh(&format!(
                "{PULL} >/dev/null; grep -s ^shutout /srv/node/.nsscache-revoked-1 | xargs"
            ))
            .ok()
        };
        assert_eq!(list(), "\n");

        // No generation is written while another run has the lock.
        let lock = fs::File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open("/var/run/nsscache")
            .unwrap();
        wait_until("we have the lock", || crate::sync::try_to_lock(&lock));
        let syslog = Syslog::listen();
        slapd.modify(&format!("dn: cn=twin,ou=users,{SUFFIX}\nchangetype: delete\n"));
        slapd.modify(&replacing("uid=u28", "gecos", "gone"));
        delete(&slapd, 0..1);
        wait_until("both have come", || list() == "shutout:u0 shutout:u28\n");
        let refused = ctl(&["refused", "--dir", "/srv/node"]).ok();
        assert_eq!(
            Vec::from_iter(refused.lines().map(|it| it.split(':').next().unwrap())),
            ["u0", "u28"]
        );
        assert!(syslog.lines().join("\n").contains("taken off: u"));

        // Of a mass deletion, nobody stays out whom the guard holds.
        delete(&slapd, 1..25);
        wait_until("the first have come", || list().contains(":u1 "));
        drop(lock);
        wait_until("the maps have the lock", || {
            list() == "\n"
                && fs::read_to_string("/srv/node/shutout.cache").unwrap() == "u28:20028:\n"
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_denial_arrives_while_the_node_is_busy_with_a_generation() {
    on_node(|| {
        node::install();
        node::tmpfs("/srv", "mode=755");
        let files = "location /feed/files/ {";
        let _nginx = Nginx::start_with(|it| {
            it.replace(files, &format!("{files} if (-f /srv/slow) {{ limit_rate 1; }}"))
        });
        let publish = |user: &str| {
            sh(&format!(
                "echo {user}::/: >>/srv/maps/passwd.cache; nsscachectl publish --dir /srv/maps --feed /srv/feed --sign-key /srv/key"
            ))
            .ok()
        };
        sh("ssh-keygen -q -t ed25519 -N '' -f /srv/key; mkdir /srv/maps").ok();
        publish("ann:x:5001:5000");
        let pull = format!(
            "exec nsscachectl pull {} --trust /srv/key.pub --dir /srv/node --every 100ms",
            nginx::HTTP
        );
        let _node = sh(&pull).stdout(Stdio::null()).in_background();
        let text = |name| fs::read_to_string(format!("/srv/node/{name}")).unwrap_or_default();
        wait_until("the node has the maps", || text("passwd.cache").contains("ann"));

        fs::write("/srv/slow", "").unwrap();
        publish("bob:x:5002:5000");
        wait_until("a second thread asks", || sh("ss -Htn dport = :80 | wc -l").ok() == "2\n");
        ctl(&["deny", "ann", "--feed", "/srv/feed", "--sign-key", "/srv/key"]).ok();
        wait_until("the denial has come", || text(".nsscache-revoked-1").contains("denied:ann"));
        assert!(!text("passwd.cache").contains("bob"));
    });
}

/// It denies u1, and has rolled back to serial 1, before u2 got the uid 6002.
#[test]
#[ignore = "needs root"]
fn the_first_formats_of_the_history_and_of_what_steers_a_feed_are_read() {
    on_node(|| {
        node::install();
        node::tmpfs("/srv", "mode=755");
        sh(&format!("cp -rT --no-preserve=mode {}/tests/stored/steering-1 /srv", node::PROJECT))
            .ok();
        assert!(ctl(&["refused", "--dir", "/srv/node"]).ok().starts_with("u1: "));
        assert!(
            ctl(&["status", "--dir", "/srv/node"]).run().stderr.contains("rolled back to serial 1")
        );
        sh("nsscachectl pull /srv/feed --trust /srv/key.pub --dir /srv/new; cmp /srv/node/.nsscache-revoked-1 /srv/new/.nsscache-revoked-1").ok();
        configure(&Slapd::config("ldap://none"), "timestamp_dir = /srv");
        assert!(
            ctl(&["history", "u2"]).ok().ends_with(" serial 2: passwd ~ u2 uid 5002 -> 6002\n")
        );
    });
}
