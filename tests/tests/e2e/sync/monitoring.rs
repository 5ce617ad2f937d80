//! Where the directory's news cannot arrive, every check says so.

use std::net::TcpListener;
use std::process::Stdio;

use rig::node::on_node;
use rig::{built, wait_until};

use super::*;
use crate::machine::reset_login_settings;

fn healthy_node() -> Slapd {
    let slapd = serve(&[many_users(2), user("uid=low", "low", 5, ""), lab(&[])].concat());
    reset_login_settings();
    sync();
    ctl(&["enable"]).ok();
    assert_seen("", [0; 3]);
    slapd
}

/// `codes` are those of `status`, `check` and `doctor`.
#[track_caller]
fn assert_seen(words: &str, codes: [i32; 3]) {
    for (verb, code) in ["status", "check", "doctor"].into_iter().zip(codes) {
        let ran = ctl(&[verb]).run();
        let says_it = ran.stdout.contains(words) || ran.stderr.contains(words);
        assert!(ran.code == Some(code) && says_it, "no {words:?} from {verb}: {ran:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn a_sync_that_failed_was_killed_hangs_or_has_no_configuration() {
    on_node(|| {
        let slapd = healthy_node();
        let recover = || {
            configure(&Slapd::config(&slapd.uri), "");
            sync();
            assert_seen("", [0; 3]);
        };
        for (plant, words) in [
            ("sed -i s/:389/:1/ $file", "the last sync failed: fetching"),
            ("echo '\n[broken' >>$file", "the last sync failed: /etc/nsscache.conf"),
            ("rm $file", "the last sync failed: /etc/nsscache.conf: No such file"),
        ] {
            sh(plant).env("file", "/etc/nsscache.conf").ok();
            assert_eq!(ctl(&["sync"]).run().code, Some(1));
            assert_seen(words, [1, 0, 1]);
            recover();
        }
        // Another file that is mistyped says nothing of this node's sync.
        assert_eq!(ctl(&["sync", "-c", "/etc/other.conf"]).run().code, Some(1));
        assert_seen("", [0; 3]);

        let silent = TcpListener::bind("127.0.0.1:1389").unwrap();
        configure(&Slapd::config("ldap://127.0.0.1:1389"), "");
        let running = ctl(&["sync"]).stderr(Stdio::null()).in_background();
        let _connection = silent.accept().unwrap();
        assert_seen("", [0; 3]);
        drop(running);
        assert_seen("it was killed", [1, 0, 1]);
        recover();

        // Stopped, it cannot keep its own limit.
        let silent = TcpListener::bind("127.0.0.1:2389").unwrap();
        configure(&Slapd::config("ldap://127.0.0.1:2389"), "max_run_seconds = 2");
        let stuck = ctl(&["sync"]).stderr(Stdio::null()).in_background();
        let _connection = silent.accept().unwrap();
        sh(&format!("kill -STOP {}", stuck.0.id())).ok();
        wait_until("status fails", || ctl(&["status"]).run().code == Some(1));
        assert_seen("the last sync hangs", [1, 0, 1]);
    });
}

#[test]
#[ignore = "needs root"]
fn a_hidden_map_a_passwd_without_users_and_a_time_in_the_future() {
    on_node(|| {
        let _slapd = healthy_node();
        sh("echo u0: >/etc/sshkey.cache; touch -d '2 days ago' /etc/sshkey.cache").ok();
        let hidden = "/etc/sshkey.cache hides /etc/nsscache/sshkey.cache";
        assert!(sync().contains(hidden));
        assert_seen(hidden, [1; 3]);
        assert!(json(&mut ctl(&["status", "--json"]))["maps"][3]["sync_age_seconds"].is_null());
        fs::remove_file("/etc/sshkey.cache").unwrap();

        for passwd in ["", "<html>\n<h1>502 Bad Gateway</h1>\n"] {
            fs::write("/etc/nsscache/passwd.cache", passwd).unwrap();
            assert_seen("has no valid user", [1; 3]);
        }
        for time in [4_102_444_800, u64::MAX] {
            sync();
            sh(&format!(
                "sed -i -E 's/(success\":)[0-9]+/\\1{time}/g' /etc/nsscache/.nsscache-sync"
            ))
            .ok();
            assert_seen("lies in the future", [1, 0, 1]);
            assert!(ctl(&["status", "--max-age", "1h"]).run().stderr.contains("of unknown age"));
        }
        sync();
        for report in ["status", "status --json", "status --prometheus", "check", "doctor --json"] {
            let ran = sh(&format!("nsscachectl {report} >/dev/full")).run();
            assert!(ran.code == Some(1) && ran.stderr.contains("No space"), "{report}: {ran:?}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn the_report_is_replaced_also_on_failure_and_promtool_takes_it_and_the_alerts() {
    let prometheus = built::downloaded("prometheus");
    on_node(|| {
        let slapd = healthy_node();
        let report = || {
            let ran = ctl(&["status", "--prometheus", "--output", "/tmp/nss.prom"]).run();
            assert_eq!(ran.stdout, "");
            (ran.code, fs::read_to_string("/tmp/nss.prom").unwrap())
        };
        let (code, well) = report();
        let synced = &json(&mut ctl(&["status", "--json"]))["maps"][0]["last_success"];
        for line in [
            "nsscache_ok 1",
            "nsscache_map_skipped_entries{map=\"passwd\"} 1",
            &format!("nsscache_map_last_success_timestamp_seconds{{map=\"passwd\"}} {synced}"),
        ] {
            assert!(code == Some(0) && well.lines().any(|it| it == line), "no {line} in {well}");
        }
        fs::hard_link("/tmp/nss.prom", "/tmp/being-read").unwrap();
        drop(slapd);
        ctl(&["sync"]).run();
        assert!(matches!(report(), (Some(1), text) if text.contains("\nnsscache_ok 0\n")));
        assert_eq!(fs::read_to_string("/tmp/being-read").unwrap(), well);

        // Every metric that an alert asks for has to be one that we give.
        sh("dpkg-deb -x $deb /tmp/p; PATH=/tmp/p/usr/bin:$PATH
            promtool check metrics </tmp/nss.prom; promtool check rules $rules
            for metric in $(grep -o 'nsscache_[a-z_]*' $rules); do grep \"^$metric[ {]\" /tmp/nss.prom; done")
        .env("deb", prometheus)
        .env("rules", built::project().join("deploy/prometheus/alerts.yml"))
        .ok();
    });
}

#[test]
#[ignore = "needs root"]
fn a_dry_run_a_verbose_run_and_the_audit_line_say_what_changed_but_no_hash() {
    on_node(|| {
        let slapd = serve(&(many_users(2) + &lab(&["u0"])));
        sync();
        let key = rig::ssh::KeyPair::new("key");
        slapd.modify(
            &[
                replacing("uid=u0", "uidNumber", "20099"),
                replacing("uid=u1", "userPassword", "{CRYPT}$6$hidden"),
                replacing("uid=u1", "sshPublicKey", &key.line()),
                replacing("cn=lab", "memberUid", "u1").replace("ou=users", "ou=groups"),
            ]
            .concat(),
        );
        let syslog = crate::machine::Syslog::listen();
        for told in
            [ctl(&["sync", "--dry-run"]).ok(), ctl(&["sync", "-v"]).ok(), syslog.lines().concat()]
        {
            let new_key = format!("u1 +{}", key.fingerprint("sha256"));
            for change in ["u0 uid 20000 -> 20099", "lab +u1 -u0", "u1 password changed", &new_key]
            {
                assert!(told.contains(change) && !told.contains("hidden"), "no {change} in {told}");
            }
        }
    });
}
