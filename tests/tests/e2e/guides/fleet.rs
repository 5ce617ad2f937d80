//! `docs/guide/fleet.md`.

use std::fs;
use std::process::{Command, Stdio};

use rig::guide::{Guide, unit_command};
use rig::nginx::{self, Nginx};
use rig::node::{self, on_node};
use rig::slapd::Slapd;
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, sh, wait_until};

use super::{locking_jdoe, start_directory};
use crate::machine::{ctl, login_settings, reset_login_settings};
use crate::sync::{configure, replacing};

/// Runs a script on the publisher, whose own `/etc` is `/tmp/etc`.
fn on_publisher(script: &str) -> Command {
    let own_files =
        "mv /etc/nsscache.conf /tmp; cp -a /etc /tmp/etc; mv /tmp/nsscache.conf /tmp/etc
        mount --bind /tmp/etc /etc; mount -t tmpfs none /var/lib";
    let mut command = Command::new("unshare");
    command.args(["--mount", "bash", "-eo", "pipefail", "-c", &format!("{own_files}{script}")]);
    command
}

#[test]
#[ignore = "needs root"]
fn a_user_who_is_locked_in_slapd_is_refused_on_another_node() {
    on_node(|| {
        let key = KeyPair::new("jdoe");
        node::install();
        node::tmpfs("/srv", "mode=755");
        reset_login_settings();
        let slapd = start_directory(&key, "");
        configure(&Slapd::config(&slapd.uri), "");
        let own_flags = format!("--ca-file {} --sudo-group lab", nginx::CA_FILE);
        let mut guide = Guide::open("fleet")
            .without_systemd("nsscache-follow")
            .replace("/usr/share/doc/nsscachectl/examples", "deploy/examples")
            // The rig's nginx serves that example, with a certificate of its own.
            .omit("sudoedit /etc/nginx/conf.d/nginx-feed.conf")
            .omit("sudo systemctl reload nginx")
            .replace("scp feed.example.org:/etc", "cp /tmp/etc")
            .replace("ssh feed.example.org sudo cat /etc", "cat /run")
            .replace("--apply-policy", &format!("{own_flags} --apply-policy"));

        on_publisher(&guide.script("Publish")).ok();
        wait_until("there is a feed", || fs::exists("/srv/feed/manifest").unwrap());
        let item = "select = {role = 'login'}\nlogin = [{user = 'eve', allow = false}]";
        fs::write("/srv/policy/site.toml", item).unwrap();
        slapd.modify(&replacing("uid=jdoe", "gecos", "Jane"));
        guide.step("Serve").ok();
        sh("mv /etc/nsscache-feed.token /run").ok();
        let _nginx = Nginx::start_with_token_in(nginx::TOKEN_FILE);
        assert!(sh(&format!("curl -si {}/manifest", nginx::HTTP)).ok().starts_with("HTTP/1.1 401"));

        let (sshd, before) = (Sshd::start(), login_settings());
        let enable_with = |source: &str| {
            sh(&format!(
                "nsscachectl enable --trust /tmp/etc/nsscache-sign.key.pub --pull {source}"
            ))
            .run()
        };
        assert!(enable_with(nginx::HTTPS).stderr.contains("no setting was changed"));
        assert!(enable_with("'/srv/a \"feed'").stderr.contains("systemd would not read"));
        assert_eq!(login_settings(), before);

        sshd.reloaded_by(|| {
            let ran = guide.step("Enable each node").run();
            assert!(ran.code == Some(0) && !ran.stderr.contains("no group"), "{ran:?}");
        });
        assert_eq!(sshd.login("jdoe", &key, "sudo -n whoami").as_deref(), Some("root\n"));
        assert_eq!(sh("getent shadow jdoe").ok(), "jdoe:*:::::::\n");
        let is_enabled =
            || sh("ls /etc/systemd/system/*.wants/nsscache-pull.service").run().code == Some(0);
        assert!(is_enabled());
        guide.step("Monitor").ok();

        let service = sh(&unit_command("nsscache-pull")).stdout(Stdio::null()).in_background();
        let has_rule = || sh("grep eve /etc/nsscache/.nsscache-login").run().code == Some(0);
        wait_until("the policy has come", has_rule);
        fs::remove_file("/etc/nsscache/.nsscache-login").unwrap();
        wait_until("the policy is repaired", has_rule);
        slapd.modify(&locking_jdoe());
        wait_until("she is refused", || sshd.login("jdoe", &key, "true").is_none());
        wait_until("she has lost sudo", || sh("getent group lab").ok() == "lab:*:10000:\n");
        slapd.modify(&replacing("uid=jdoe", "pwdAccountLockedTime", ""));
        wait_until("she is let in", || sshd.login("jdoe", &key, "true").is_some());

        drop(service);
        assert!(guide.step("Enable each node").ok().contains("nothing to change"));
        sshd.reloaded_by(|| ctl(&["disable"]).ok());
        assert!(login_settings() == before && !is_enabled());
        assert_eq!(sh("find /etc/default/nsscache-pull /etc/nsscache-feed.pub").run().stdout, "");
    });
}
