//! `docs/guide/when-something-goes-wrong.md`. This machine is both the publisher and a node.

use std::fs;
use std::process::Stdio;

use rig::guide::Guide;
use rig::nginx::{self, Nginx};
use rig::node::{self, on_node};
use rig::slapd::Slapd;
use rig::ssh::KeyPair;
use rig::{Run, built, sh, wait_until};

use super::start_directory;
use crate::machine::{Syslog, ctl, json};
use crate::sync::{configure, many_users, replacing};

#[test]
#[ignore = "needs root"]
fn a_user_is_shut_out_everywhere_and_a_bad_change_is_found_and_undone() {
    let prometheus = built::downloaded("prometheus");
    on_node(|| {
        node::install();
        node::tmpfs("/srv", "mode=755");
        let slapd = start_directory(&KeyPair::new("jdoe"), &many_users(2));
        configure(&Slapd::config(&slapd.uri), "follow_heartbeat_seconds = 1");
        sh("ssh-keygen -q -t ed25519 -N '' -f /etc/nsscache-sign.key").ok();
        let in_background = |script: &str| sh(script).stdout(Stdio::null()).in_background();
        let _follower = in_background(
            "exec nsscachectl sync --follow --feed /srv/feed --sign-key /etc/nsscache-sign.key",
        );
        wait_until("there is a feed", || fs::exists("/srv/feed/manifest").unwrap());
        let _nginx = Nginx::start();
        let pull = format!(
            "exec nsscachectl pull {} --trust /etc/nsscache-sign.key.pub --every 100ms",
            nginx::HTTP
        );
        let _node = in_background(&format!("{pull} --dir /srv/n1 --label host=n1"));
        let has_keys =
            || !sh("NSSCACHE_DIR=/srv/n1 nsscache-authkeys jdoe").run().stdout.is_empty();
        let has_line =
            |line: &str| sh(&format!("grep {line} /srv/n1/passwd.cache")).run().code == Some(0);
        wait_until("the node has the maps", has_keys);
        slapd.modify(&replacing("uid=u0", "uidNumber", "29999"));
        wait_until("the bad change has come", || has_line(":29999:"));
        let mut guide = Guide::open("when-something-goes-wrong")
            .replace("41 45", "1 2")
            .replace("rollback 41", "rollback 1");

        let syslog = Syslog::listen();
        guide.step("Shut a user out everywhere").ok();
        assert!(guide.step("See that it arrived").ok().ends_with("all is well on 1 of 1 node\n"));
        assert!(!has_keys());
        let lines = syslog.lines().join("\n");
        assert!(
            lines.contains("--reason \"laptop stolen\"") && lines.contains("taken off: jdoe"),
            "{lines}"
        );

        let found = guide.step("Find what changed").ok();
        assert!(
            found.ends_with(
                " serial 2: passwd ~ u0 uid 20000 -> 29999\npasswd ~ u0 uid 20000 -> 29999\n"
            ),
            "{found}"
        );
        assert_eq!(sh("find /var/lib/nsscache/.nsscache-history-1 -perm /077").ok(), "");

        guide.step("Undo it").ok();
        let warns = |folder: &str| {
            ctl(&["status", "--dir", folder]).run().stderr.contains("rolled back to serial 1")
        };
        wait_until("it is undone", || {
            has_line(":20000:") && warns("/srv/n1") && warns("/etc/nsscache")
        });
        slapd.modify(&replacing("uid=u1", "pwdAccountLockedTime", "000001010000Z"));
        wait_until("a lock passes", || sh("grep u1 /srv/n1/shutout.cache").run().code == Some(0));
        assert!(has_line(":20000:") && !has_keys());

        guide.step("Go on").ok();
        wait_until("it follows the directory", || {
            has_line(":29999:") && has_keys() && !warns("/srv/n1")
        });
        ctl(&["fleet", "--wait"]).ok();
        let serial = json(&mut ctl(&["status", "--json", "--dir", "/srv/n1"]))["serial"].take();
        fs::write("/tmp/nodes", "\u{feff}N1 n2\r\n# n3\r\n").unwrap();
        let report = json(&mut ctl(&["fleet", "--json", "--expect", "/tmp/nodes", "--wait=1s"]));
        assert!(report["ok"] == false && report["nodes"][0]["serial"] == serial, "{report}");
        assert_eq!(report["nodes"][1], serde_json::json!({"name": "n2", "problems": ["silent"]}));
        let logged = fs::read_to_string("/var/log/nginx/nsscache-fleet.log").unwrap();
        assert!(logged.lines().count() <= serial.as_u64().unwrap() as usize + 1, "{logged}");

        // Every metric that an alert or a panel asks for has to be one that we give.
        sh("dpkg-deb -x $deb /tmp/p; PATH=/tmp/p/usr/bin:$PATH; cd $examples
            nsscachectl fleet --expect /tmp/nodes --prometheus --output /tmp/fleet.prom || true
            promtool check metrics </tmp/fleet.prom; promtool check rules fleet-alerts.yml
            jq '{groups: [{name: \"a\", rules: [.panels[].targets[] | {record: .refId, expr}]}]}' fleet-dashboard.json >/tmp/panels
            promtool check rules /tmp/panels
            for metric in $(grep -oh 'nsscache_[a-z_]*' fleet-*); do grep \"^$metric[ {]\" /tmp/fleet.prom; done")
        .env("deb", prometheus)
        .env("examples", built::project().join("deploy/prometheus"))
        .ok();
    });
}
