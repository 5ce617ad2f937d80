//! From the directory to a login on another node.

use std::process::Stdio;

use rig::slapd::{SYNCPROV, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};

use super::*;
use crate::machine::{login_settings, reset_login_settings};
use crate::sync::{configure, lab, replacing, user};

/// Runs a unit's command with its settings, as systemd would.
fn as_systemd(unit: &str) -> String {
    let path = format!("/usr/local/lib/systemd/system/{unit}.service");
    sh(&format!("systemd-analyze verify --man=no {path}")).ok();
    let unit = fs::read_to_string(path).unwrap();
    let value =
        |key| unit.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim_start_matches('-');
    format!("set -a; . {}; exec {}", value("EnvironmentFile="), value("ExecStart="))
}

#[test]
#[ignore = "needs root"]
fn a_user_who_is_locked_in_slapd_is_refused_on_another_node() {
    on_node(|| {
        set_up(0);
        let key = KeyPair::new("ann");
        let ann = user(
            "uid=ann",
            "ann",
            20_000,
            &format!("sshPublicKey: {}\nuserPassword: {{crypt}}$6$s$hash\n", key.line()),
        );
        let settings = format!("moduleload ppolicy\n{SYNCPROV}overlay ppolicy");
        let slapd = Slapd::start(&format!("{TREE}{ann}{}", lab(&["ann"])), &settings);
        let _nginx = Nginx::start();
        sh("mkdir /srv/policy; echo \"select = {role = 'login'}\nlogin = [{user = 'eve', allow = false}]\" >/srv/policy/a.toml").ok();

        // The publisher has an /etc and a /var/lib of its own.
        configure(&Slapd::config(&slapd.uri), "");
        fs::write(
            "/etc/default/nsscache-follow",
            "OPTIONS='--feed /srv/feed --sign-key /srv/feed.key --policy /srv/policy'",
        )
        .unwrap();
        let own_files =
            "mv /etc/nsscache.conf /tmp; cp -a /etc /tmp/etc; mv /tmp/nsscache.conf /tmp/etc
            mount --bind /tmp/etc /etc; mount -t tmpfs none /var/lib";
        let script = format!("{own_files}; {}", as_systemd("nsscache-follow"));
        let mut publisher = Command::new("unshare");
        let _publisher =
            publisher.args(["--mount", "sh", "-ec", &script]).stdout(Stdio::null()).in_background();
        wait_until("there is a feed", || fs::exists("/srv/feed/manifest").unwrap());

        reset_login_settings();
        let (sshd, before) = (Sshd::start(), login_settings());
        let enable = |arguments: &str| {
            let mut enable = sh(&format!(
                "nsscachectl enable --sudo-group lab --apply-policy --label role=login --trust feed.key.pub --pull {arguments}"
            ));
            enable.current_dir("/srv").run()
        };
        assert!(enable(nginx::HTTPS).stderr.contains("no setting was changed"));
        assert!(enable("'/srv/a \"feed'").stderr.contains("systemd would not read"));
        assert_eq!(login_settings(), before);
        let secure = format!("{} --ca-file {}", nginx::HTTPS, nginx::CA_FILE);
        let ran = sshd.reloaded_by(|| enable(&secure));
        assert!(ran.code == Some(0) && !ran.stderr.contains("no group"), "{ran:?}");
        assert_eq!(sshd.login("ann", &key, "sudo -n whoami").as_deref(), Some("root\n"));
        assert_eq!(sh("getent shadow ann").ok(), "ann:*:::::::\n");
        assert!(enable(&secure).stdout.contains("nothing to change"));
        let is_enabled =
            || sh("ls /etc/systemd/system/*.wants/nsscache-pull.service").run().code == Some(0);
        assert!(is_enabled());
        sh("grep eve /etc/nsscache/.nsscache-login; rm /etc/nsscache/.nsscache-login").ok();
        let service = sh(&as_systemd("nsscache-pull")).stdout(Stdio::null()).in_background();

        wait_until("it has repaired the policy", || {
            fs::exists("/etc/nsscache/.nsscache-login").unwrap()
        });
        slapd.modify(&replacing("uid=ann", "pwdAccountLockedTime", "000001010000Z"));
        wait_until("she is refused", || sshd.login("ann", &key, "true").is_none());
        wait_until("she has lost sudo", || sh("getent group lab").ok() == "lab:*:10000:\n");
        slapd.modify(&replacing("uid=ann", "pwdAccountLockedTime", ""));
        wait_until("she is let in", || sshd.login("ann", &key, "true").is_some());

        drop(service);
        sshd.reloaded_by(|| ctl(&["disable"]).ok());
        assert!(login_settings() == before && !is_enabled());
        assert_eq!(sh("find /etc/default/nsscache-pull /etc/nsscache-feed.pub").run().stdout, "");
    });
}

#[test]
#[ignore = "needs root"]
fn the_manifests_time_is_that_of_the_last_good_reading() {
    on_node(|| {
        set_up(0);
        let ann = user("uid=ann", "ann", 19_999, "userPassword: {crypt}$6$s$hash\n");
        let mut slapd = Slapd::start(&format!("{TREE}{ann}{}", lab(&["ann"])), "");
        configure(&Slapd::config(&slapd.uri), "");
        let sync = || sh("nsscachectl sync --feed /srv/feed --sign-key /srv/feed.key").run();
        let next_second = || sh("sleep 1").ok();
        sync();
        let first = manifest();
        sh("cp -a /etc/nsscache /srv/earlier").ok();

        slapd.stop();
        next_second();
        assert_eq!(sync().code, Some(1));
        assert!(publish("--dir /etc/nsscache").run().stderr.contains("the last sync failed"));
        assert_eq!(manifest(), first);

        slapd.restart();
        assert!(sync().stdout.contains("shadow: 1 entries; 0 added, 0 changed"));
        assert!(
            manifest()["read_at"].as_u64() > first["read_at"].as_u64() && manifest()["serial"] == 1
        );

        // A publisher that is behind cannot undo a revocation.
        slapd.modify(&replacing("uid=ann", "shadowExpire", "1"));
        sync();
        let ran = publish("--dir /srv/earlier").run();
        assert!(ran.code == Some(1) && ran.stderr.contains("a later reading"), "{ran:?}");

        // The feed is the baseline of a sync that has lost its files.
        slapd.modify(&crate::sync::many_users(50));
        sync();
        crate::sync::delete(&slapd, 0..40);
        fs::remove_dir_all("/etc/nsscache").unwrap();
        assert!(sync().stderr.contains("passwd would lose 40 of its 51"));
    });
}
