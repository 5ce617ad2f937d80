//! A policy on its way through a feed.

use std::process::Stdio;

use rig::slapd::{SYNCPROV, Slapd, TREE};

use super::*;
use crate::sync::{configure, delete, lab, many_users};

const PUBLISH: &str = "nsscachectl publish --dir /tmp/maps --feed /tmp/feed --sign-key /tmp/key";
const PULL: &str = "nsscachectl pull /tmp/feed --trust /tmp/key.pub";

const ADMIN_NODES: &str = "priority = 10\nselect = {role = 'admin'}\n[[login]]\ngroup = 'admins'\nallow = true\n\
    [[login]]\ngroup = 'lab'\nexist = false\n[[sudo]]\ngroup = 'admins'\n";

fn publish(items: &[(&str, &str)]) -> Ran {
    write_items(ITEMS, items);
    sh(&format!("{PUBLISH} --policy {ITEMS}")).run()
}

fn start_with_feed() -> SshHost {
    let host = SshHost::start();
    write_maps("/tmp/maps", &host.listed);
    sh("ssh-keygen -q -t ed25519 -N '' -f /tmp/key").ok();
    assert_eq!(
        publish(&[("admin", ADMIN_NODES), ("base", &rule("group", "lab", true))]).code,
        Some(0)
    );
    host
}

#[test]
#[ignore = "needs root"]
fn two_nodes_behind_one_feed_let_different_users_in() {
    on_node(|| {
        let host = start_with_feed();
        let before = login_settings();
        sh(PULL).ok();
        assert_eq!(login_settings(), before);
        host.assert_lets_in("ann bob cy");

        // The other node has its own /etc, and its sshd another port.
        let script = format!(
            "cp -a /etc /tmp/etc; mount --bind /tmp/etc /etc; {PULL} --apply-policy --label role=admin
             exec /usr/sbin/sshd -D -p 2222 -o PidFile=/tmp/other.pid"
        );
        let mut other = Command::new("unshare");
        let _other =
            other.args(["--mount", "sh", "-ec", &script]).stdout(Stdio::null()).in_background();
        wait_until("the other node listens", || fs::exists("/tmp/other.pid").unwrap());
        sh(&format!("{PULL} --apply-policy --label role=worker")).ok();

        host.assert_lets_in("ann bob");
        assert_eq!(
            host.sshd.login("ann", &host.listed, "sudo -n true || echo refused").as_deref(),
            Some("refused\n")
        );
        let as_root = |user, key| Sshd::login_at(2222, user, key, "sudo -n whoami");
        assert_eq!(
            [as_root("ann", &host.listed), as_root("cy", &host.own)],
            ["root\n"; 2].map(|it| Some(it.into()))
        );
        assert_eq!([as_root("bob", &host.listed), as_root("bob", &host.own)], [None, None]);
    });
}

#[test]
#[ignore = "needs root"]
fn drift_is_shown_and_repaired_and_a_faulty_policy_gives_nothing() {
    on_node(|| {
        let host = start_with_feed();
        let pull = || sh(&format!("{PULL} --apply-policy --label role=admin --label rack=1")).run();
        pull();
        let (good, syslog) = (everything(), Syslog::listen());
        let metrics = || ctl(&["status", "--prometheus"]).run().stdout;
        assert!(ctl(&["status"]).ok().contains(" rack=1 role=admin: admin.toml, base.toml\n"));
        assert!(
            metrics().contains("\nnsscache_policy_drifted_files 0\n")
                && metrics().contains("nsscache_policy_info{policy=\"")
        );
        for (damage, file) in [
            ("sed -i /pam_exec/d", "/etc/pam.d/common-account"),
            ("echo 'bob ALL=(ALL) ALL' >>", "/etc/sudoers.d/10-nsscache-policy"),
            ("rm", "/etc/nsscache/.nsscache-login"),
            ("chmod 666", "/etc/nsscache/.nsscache-login"),
        ] {
            sh(&format!("{damage} {file}")).ok();
            assert!(ctl(&["status"]).run().stderr.contains(&format!("{file} has drifted")));
            assert!(metrics().contains("\nnsscache_policy_drifted_files 1\n"));
            assert_eq!((pull().code, pull().code, everything()), (Some(0), Some(0), good.clone()));
            assert!(
                matches!(&syslog.lines()[..], [line] if line.contains("policy repair") && line.contains(file))
            );
        }

        let manifest = || fs::read("/tmp/feed/manifest").unwrap();
        let base = rule("group", "lab", true);
        let items = [("admin", ADMIN_NODES), ("base", &base), ("bad", "\nlogn = 1")];
        let (before, ran) = (manifest(), publish(&items));
        assert!(
            ran.code == Some(1)
                && ran.stderr.contains("bad.toml:2: unknown field")
                && manifest() == before
        );

        // Only a node that has both labels can tell that these clash. The denial wins, and opens no door.
        let clash =
            format!("priority = 10\nselect = {{rack = '1'}}\n{}", rule("group", "admins", false));
        sh("sed -i /^cy:/d /tmp/maps/sshkey.cache; rm /etc/nsscache/.nsscache-login").ok();
        assert_eq!(publish(&[("admin", ADMIN_NODES), ("rack", &clash)]).code, Some(0));
        assert!(pull().stderr.contains("admin.toml:3 and rack.toml:3 disagree"));
        assert_eq!(with_keys(), "");
        assert!(ctl(&["status"]).run().stderr.contains("the latest policy is not wholly in force"));

        sh("mv /tmp/feed /tmp/away; sed -i /pam_exec/d /etc/pam.d/sshd").ok();
        assert_eq!((pull().code, host.sshd.login("bob", &host.own, "true")), (Some(1), None));
        sh("mv /tmp/away /tmp/feed").ok();
        publish(&[("none", "")]);
        sh(&format!("sed -i /^ann:/d /tmp/maps/sshkey.cache; {PUBLISH}")).ok();
        assert_eq!(
            (pull().code, &*with_keys(), ctl(&["status"]).run().code),
            (Some(0), "bob", Some(0))
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_sidecar_that_shares_only_the_maps_holds_directory_keys_and_says_so() {
    on_node(|| {
        let host = start_with_feed();
        let before = login_settings();
        let script = format!(
            "mount --bind /etc/nsscache /etc/nsscache; mount -o remount,bind,ro /etc; {PULL} --apply-policy --label role=admin"
        );
        let ran = Command::new("unshare").args(["--mount", "sh", "-ec", &script]).run();
        assert!(
            ran.code == Some(0)
                && ran.stderr.contains("only for directory keys")
                && ran.stderr.contains("sudo rules are not applied"),
            "{ran:?}"
        );
        assert_eq!((login_settings(), &*with_keys()), (before, "ann cy"));
        assert_eq!(host.sshd.login("bob", &host.listed, "true"), None);
        assert!(
            json(&mut ctl(&["status", "--json"]))["warnings"]
                .to_string()
                .contains("only for directory keys")
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_policy_goes_out_while_the_directory_is_down_or_the_sync_is_refused() {
    on_node(|| {
        node::install();
        let mut slapd = Slapd::start(&format!("{TREE}{}{}", many_users(50), lab(&[])), SYNCPROV);
        configure(
            &Slapd::config(&slapd.uri),
            "files_dir = /tmp/maps\nfollow_heartbeat_seconds = 0.3",
        );
        sh("ssh-keygen -q -t ed25519 -N '' -f /tmp/key").ok();
        let sync =
            format!("nsscachectl sync --feed /tmp/feed --sign-key /tmp/key --policy {ITEMS}");
        let deny = |user: &str| write_items(ITEMS, &[("site", &rule("user", user, false))]);
        let node_denies = |user: &str| {
            sh(&format!("{PULL} --apply-policy; grep -w {user} /etc/nsscache/.nsscache-login"))
                .run()
                .code
                == Some(0)
        };
        deny("u1");
        sh(&sync).ok();
        assert!(node_denies("u1"));

        write_items(ITEMS, &[("site", "logn = 1")]);
        delete(&slapd, 0..1);
        let ran = sh(&sync).run();
        assert_eq!(ran.code, Some(1));
        assert!(ran.stderr.contains("the maps are synced, but not all of the policy"));
        assert!(node_denies("u1") && sh("id u0").run().code == Some(1));
        assert!(ctl(&["status", "--dir", "/tmp/maps"]).run().stderr.contains("unknown field"));

        deny("u2");
        delete(&slapd, 10..50);
        assert!(sh(&sync).run().stderr.contains("would lose") && node_denies("u2"));
        slapd.stop();
        write_items(ITEMS, &[("site", "logn = 1")]);
        assert!(sh(&sync).run().stderr.contains("not all of the policy is published: "));
        deny("u3");
        assert!(sh(&sync).run().code == Some(1) && node_denies("u3"));
        deny("u4");
        sh(&format!("{PUBLISH} --policy {ITEMS}")).ok();
        assert!(node_denies("u4"));

        let _follower = sh(&format!("exec {sync} --follow"))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .in_background();
        for user in ["u5", "u6"] {
            deny(user);
            wait_until("the policy has come", || node_denies(user));
        }
        slapd.restart();
        wait_until("it is refused", || {
            ctl(&["status", "--dir", "/tmp/maps"]).run().stderr.contains("would lose")
        });
        deny("u7");
        wait_until("the policy has come", || node_denies("u7"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_pull_that_applies_no_policy_still_honours_its_denials_and_grants_nothing() {
    on_node(|| {
        let host = start_with_feed();
        let lifting =
            "priority = 1\nselect = {role = 'lab'}\nlogin = [{user = 'cy', exist = false}]";
        let base =
            rule("user", "bob", false) + &rule("user", "cy", false) + "[[sudo]]\nuser = 'ann'\n";
        assert_eq!(publish(&[("base", &base), ("lab", lifting)]).code, Some(0));
        for (flags, expected) in
            [("", "ann cy"), ("--label role=admin", "ann"), ("--label role=lab", "ann cy")]
        {
            sh(&format!("{PULL} {flags}")).ok();
            host.assert_lets_in(expected);
        }
        assert_ne!(sh("sudo -l -U ann /bin/true").run().code, Some(0));

        // A failed copy lifts nothing, and holds up no other item.
        let ran = publish(&[("base", ""), ("lab", lifting), ("new", &rule("user", "ann", false))]);
        assert!(ran.code == Some(1) && ran.stderr.contains("base.toml: it is empty"), "{ran:?}");
        sh(PULL).ok();
        host.assert_lets_in("cy");
        assert_eq!(publish(&[("lab", lifting)]).code, Some(0));
        sh(PULL).ok();
        host.assert_lets_in("ann bob cy");
    });
}

#[test]
#[ignore = "needs root"]
fn a_lost_list_of_denied_users_lets_nobody_back_in_and_is_mended() {
    on_node(|| {
        let host = start_with_feed();
        sh(&format!("{PULL}; nsscachectl deny bob; rm /etc/nsscache/.nsscache-denied-1")).ok();
        host.assert_lets_in("ann cy");
        assert_eq!(ctl(&["status"]).run().code, Some(1));
        sh(&format!("{PULL}; nsscachectl status; grep -x bob /etc/nsscache/.nsscache-denied-1"))
            .ok();
        ctl(&["allow", "bob"]).ok();
        host.assert_lets_in("ann bob cy");
    });
}

#[test]
#[ignore = "needs root"]
fn a_local_policy_and_the_feeds_denials_outlast_each_other_and_the_loss_of_their_record() {
    on_node(|| {
        let host = start_with_feed();
        assert_eq!(publish(&[("base", &rule("user", "cy", false))]).code, Some(0));
        sh(PULL).ok();
        apply(&rule("group", "admins", true));
        host.assert_lets_in("ann");
        for command in [PULL, "nsscachectl deny eve"] {
            // What is to become of open sessions was in that record alone.
            let ran = sh(&format!("rm /etc/nsscache/.nsscache-policy; {command}")).run();
            assert!(ran.code == Some(1) && ran.stderr.contains("no session is ended"), "{ran:?}");
            host.assert_lets_in("ann");
            assert!(ctl(&["status"]).run().stderr.contains("apply the policy again"));
        }
    });
}
