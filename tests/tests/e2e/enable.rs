//! `nsscachectl enable` and `disable`.

use std::fs;

use rig::node::{self, on_old_and_new_nodes};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, Site, sh};

use crate::machine::{ctl, fill_etc, login_settings, reset_login_settings};

const ENABLE: [&str; 3] = ["enable", "--sudo-group", "cache-admins"];

fn machine(key: &KeyPair) -> Site {
    node::install();
    reset_login_settings();
    fill_etc(&format!("ann:{}\n", key.line()))
}

fn key_command() -> String {
    sh("sshd -T | grep -i '^authorizedkeyscommand'").ok().to_lowercase()
}

#[test]
#[ignore = "needs root"]
fn enable_lets_users_in_and_disable_leaves_no_trace() {
    on_old_and_new_nodes(|| {
        let key = KeyPair::new("ann");
        machine(&key);
        let nsswitch = b"# caf\xe9\npasswd:   files # mine\ngroup:\tfiles\nshadow: files\ninitgroups: files\nhosts: files";
        fs::write("/etc/nsswitch.conf", nsswitch).unwrap();
        // With a local group of her own, the `initgroups:` line would hide the cache's.
        sh("echo local:x:900:ann >>/etc/group").ok();
        let (sshd, before) = (Sshd::start(), login_settings());

        let plan = ctl(&ENABLE).arg("--dry-run").ok();
        assert!(
            plan.contains("would change /etc/nsswitch.conf\n  - passwd:   files # mine\n"),
            "{plan}"
        );
        assert_eq!(login_settings(), before);
        assert_eq!(sshd.login("ann", &key, "true"), None);

        sshd.reloaded_by(|| ctl(&ENABLE).ok());
        assert_eq!(
            fs::read("/etc/nsswitch.conf").unwrap(),
            b"# caf\xe9\npasswd:   files cache # mine\ngroup:\tfiles cache\nshadow: files cache\n\
              initgroups: files [SUCCESS=continue] cache\nhosts: files\ngshadow: files cache\n"
        );
        assert_eq!(
            sshd.login("ann", &key, "id -Gn; sudo -n whoami").as_deref(),
            Some("slurm-users local cache-admins\nroot\n")
        );
        assert_eq!(sh("su jdoe -c 'sudo -n true'").run().code, Some(1));

        let enabled = login_settings();
        for again in [&ENABLE[..], &["enable"]] {
            assert_eq!(ctl(again).ok(), "already enabled; nothing to change\n");
        }
        ctl(&["disable", "--dry-run"]).ok();
        assert_eq!(login_settings(), enabled);

        sshd.reloaded_by(|| ctl(&["disable"]).ok());
        assert_eq!(login_settings(), before);
        assert_eq!(sshd.login("ann", &key, "true"), None);
        assert_eq!(ctl(&["disable"]).ok(), "not enabled; nothing to change\n");
    });
}

#[test]
#[ignore = "needs root"]
fn a_run_after_drift_repairs_it() {
    on_old_and_new_nodes(|| {
        machine(&KeyPair::new("ann"));
        let before = login_settings();
        ctl(&ENABLE).ok();
        let enabled = login_settings();
        for drift in [
            "sed -i 's/^shadow.*/shadow: files/' /etc/nsswitch.conf",
            "rm /etc/ssh/sshd_config.d/*",
            "echo 'AuthorizedKeysCommand /bin/false' >/etc/ssh/sshd_config.d/00-nsscache.conf",
            "rm /etc/sudoers.d/nsscache",
            "chmod 666 /etc/sudoers.d/nsscache",
        ] {
            sh(drift).ok();
            assert_ne!(login_settings(), enabled);
            ctl(&["enable"]).ok();
            assert_eq!(login_settings(), enabled, "{drift}");
        }
        ctl(&["disable"]).ok();
        assert_eq!(login_settings(), before);
    });
}

#[test]
#[ignore = "needs root"]
fn disable_keeps_what_the_site_had_and_what_it_has_added_since() {
    on_old_and_new_nodes(|| {
        machine(&KeyPair::new("ann"));
        sh("printf 'passwd: files cache\ngroup: files\nshadow: files\n' >/etc/real.conf; ln -sf real.conf /etc/nsswitch.conf
            echo 'AuthorizedKeysCommand /usr/local/bin/nsscache-authkeys --timeout 5 %u' >>/etc/ssh/sshd_config
            echo 'AuthorizedKeysCommandUser daemon' >>/etc/ssh/sshd_config")
        .ok();
        let own_command = key_command();
        ctl(&["enable"]).ok();
        assert_eq!(key_command(), own_command);
        sh("sed -i 's/^group.*/& systemd/' /etc/real.conf; echo 'hosts: files' >>/etc/real.conf")
            .ok();
        ctl(&["disable"]).ok();
        assert_eq!(
            sh("test -L /etc/nsswitch.conf; cat /etc/real.conf").ok(),
            "passwd: files cache\ngroup: files systemd\nshadow: files\nhosts: files\n"
        );
        assert_eq!(key_command(), own_command);
    });
}

#[test]
#[ignore = "needs root"]
fn another_key_command_stays_behind_ours_until_force_and_comes_back() {
    on_old_and_new_nodes(|| {
        machine(&KeyPair::new("ann"));
        for plant in [
            "printf \"$other\" >/etc/ssh/sshd_config.d/50-other.conf",
            "printf \"$other\" >/etc/ssh/sshd_config.d/00-earlier.conf",
            "sed -i \"1i $other\" /etc/ssh/sshd_config",
            "printf \"Match all\n$other\" >>/etc/ssh/sshd_config",
            "rm -r /etc/ssh/sshd_config.d; sed -i 1d /etc/ssh/sshd_config; printf \"$other\" >>/etc/ssh/sshd_config",
        ] {
            reset_login_settings();
            sh(plant)
                .env(
                    "other",
                    r"AuthorizedKeysCommand /bin/false\nAuthorizedKeysCommandUser daemon\n",
                )
                .ok();
            let before = login_settings();
            assert!(ctl(&["enable"]).ok().contains("/bin/false stays"), "{plant}");
            assert!(
                key_command().ends_with("--else /bin/false %u\nauthorizedkeyscommanduser daemon\n"),
                "{plant}"
            );
            assert!(ctl(&["enable"]).ok().contains("nothing to change"), "{plant}");
            let plan = ctl(&["enable", "--force", "--dry-run"]).run();
            assert!(plan.stderr.contains("no longer asks /bin/false"), "{plan:?}");

            ctl(&["enable", "--force"]).ok();
            assert_eq!(
                key_command(),
                "authorizedkeyscommand /usr/local/bin/nsscache-authkeys -- %u\nauthorizedkeyscommanduser nobody\n"
            );
            assert!(ctl(&["enable"]).ok().contains("nothing to change"), "{plant}");
            ctl(&["disable"]).ok();
            assert_eq!(login_settings(), before, "{plant}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_failed_check_changes_nothing() {
    on_old_and_new_nodes(|| {
        machine(&KeyPair::new("ann"));
        for (fault, named) in [
            ("echo 'NoSuchSetting yes' >>/etc/ssh/sshd_config", "NoSuchSetting"),
            (
                "echo 'not a rule' >/etc/sudoers.d/site; chmod 440 /etc/sudoers.d/site",
                "/etc/sudoers.d/site",
            ),
            ("echo >/etc/sudoers; rmdir /etc/sudoers.d", "#includedir"),
            ("chmod g+w /usr/local/bin", "/usr/local/bin is writable"),
            ("rm /usr/local/bin/nsscache-authkeys", "is not installed"),
        ] {
            reset_login_settings();
            sh(fault).ok();
            let before = login_settings();
            let ran = ctl(&ENABLE).run();
            assert!(ran.code == Some(1) && ran.stderr.contains(named), "{ran:?}");
            assert_eq!(login_settings(), before, "{fault}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_groups_name_stays_a_name_in_sudoers() {
    on_old_and_new_nodes(|| {
        let site = machine(&KeyPair::new("ann"));
        for name in ["ML Research", r"AD\admins", "équipe", "x ALL=(ALL) ALL #", "a,ALL", "\"q\"!*"]
        {
            site.write("group", format!("slurm-users:*:10000:\n{name}:*:10005:ann\n"));
            // sudo-rs has no way to write these.
            if node::has_newer_programs() && name.contains(['#', '*']) {
                let (before, ran) =
                    (login_settings(), ctl(&["enable", "--sudo-group", name]).run());
                assert!(ran.code == Some(1) && login_settings() == before, "{ran:?}");
                continue;
            }
            ctl(&["enable", "--sudo-group", name]).ok();
            assert_eq!(sh("su ann -c 'sudo -n whoami'").ok(), "root\n", "{name}");
            assert_eq!(sh("su jdoe -c 'sudo -n whoami'").run().code, Some(1), "{name}");
        }
        for name in ["", "#10000", ":plugin", "a\nALL ALL=(ALL) ALL"] {
            assert_eq!(ctl(&["enable", "--sudo-group", name]).run().code, Some(2), "{name}");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn an_image_without_host_keys_and_a_node_without_sshd_or_sudo_are_fine() {
    on_old_and_new_nodes(|| {
        machine(&KeyPair::new("ann"));
        for strip in [
            "rm -r /etc/ssh/ssh_host_* /run/sshd",
            "rm -r /usr/sbin/sshd /usr/sbin/visudo /etc/ssh /etc/sudoers*",
        ] {
            sh(strip).ok();
            let before = login_settings();
            ctl(&ENABLE).ok();
            assert_eq!(sh("id -u ann").ok(), "10002\n");
            ctl(&["disable"]).ok();
            assert_eq!(login_settings(), before);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_sites_match_blocks_and_files_of_our_names_are_respected() {
    on_old_and_new_nodes(|| {
        machine(&KeyPair::new("ann"));
        sh("printf 'AuthorizedKeysCommandUser daemon\nMatch LocalPort 2222\nAuthorizedKeysCommand /bin/true\n' >>/etc/ssh/sshd_config
            echo '%ops ALL=(ALL) ALL' >/etc/sudoers.d/nsscache").ok();
        let before = login_settings();
        assert!(ctl(&ENABLE).run().stderr.contains("/etc/sudoers.d/nsscache is not ours"));
        ctl(&["enable"]).ok();
        assert!(
            sh("sshd -T -C lport=2222")
                .ok()
                .to_lowercase()
                .contains("authorizedkeyscommand /bin/true\nauthorizedkeyscommanduser daemon\n")
        );
        ctl(&["disable"]).ok();
        assert_eq!(login_settings(), before);

        sh("nsscachectl enable; : >/var/lib/nsscache/enabled.json").ok();
        assert!(ctl(&["disable"]).ok().contains("`cache` stays"));
        sh("test ! -e /etc/ssh/sshd_config.d/00-nsscache.conf").ok();
    });
}

#[test]
#[ignore = "needs root"]
fn an_unknown_sudo_group_and_a_rival_ahead_of_the_cache_get_a_warning() {
    node::on_node(|| {
        machine(&KeyPair::new("ann"));
        assert_eq!(ctl(&ENABLE).args(["--sudo-group", "staff"]).run().stderr, "");
        let ran = ctl(&["enable", "--sudo-group", "cache-admns"]).run();
        assert!(ran.code == Some(0) && ran.stderr.contains("no group cache-admns"), "{ran:?}");
        for rival in ["sss", "ldap"] {
            node::use_services(&format!("files {rival} cache"));
            let warnings = [ctl(&["enable"]).run().stderr, ctl(&["doctor"]).run().stdout];
            assert!(warnings.iter().all(|it| it.contains(&format!("`{rival}`"))), "{warnings:?}");
        }
    });
}
