//! Hosts that are set up otherwise than Debian's: cloud images, SUSE, and those that come from SSSD.

use std::fs;

use rig::node::{self, on_node, on_old_and_new_nodes};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, Site, sh, wait_until};

use crate::machine::{ctl, fill_etc, login_settings, reset_login_settings};

const OTHER: &str = "/usr/local/bin/site-keys";

fn machine(key: &KeyPair) -> Site {
    node::install();
    reset_login_settings();
    fill_etc(&format!("ann:{}\n", key.line()))
}

fn install_other(script: &str) {
    fs::write(OTHER, format!("#!/bin/sh\n{script}\n")).unwrap();
    sh(&format!("chmod 755 {OTHER}")).ok();
}

#[test]
#[ignore = "needs root"]
fn a_command_on_sshds_command_line_is_seen_and_stays_for_local_accounts() {
    on_old_and_new_nodes(|| {
        let (hers, its) = (KeyPair::new("ann"), KeyPair::new("cloud"));
        machine(&hers);
        sh("useradd -m -p '*' rescue").ok();
        install_other(&format!(
            "[ \"$(id -un) $1 ${{3%%:*}}\" = 'daemon -u SHA256' ] && echo '{}'",
            its.line()
        ));
        let command = format!("AuthorizedKeysCommand {OTHER} -u %u %f");
        let sshd = Sshd::start_with(&["-o", &command, "-o", "AuthorizedKeysCommandUser daemon"]);
        assert!(
            ctl(&["doctor"])
                .run()
                .stdout
                .contains(&format!("another AuthorizedKeysCommand: {OTHER} -u %u %f"))
        );
        let admits = |user, key| sshd.login(user, key, "true").is_some();

        sshd.reloaded_by(|| ctl(&["enable"]).ok());
        assert_eq!(
            [admits("ann", &hers), admits("rescue", &its), admits("ann", &its)],
            [true, true, false]
        );
        ctl(&["doctor", "ann"]).ok();
        sshd.reloaded_by(|| ctl(&["enable", "--force"]).ok());
        assert_eq!([admits("ann", &hers), admits("rescue", &its)], [true, false]);
        sshd.reloaded_by(|| ctl(&["disable"]).ok());
        assert!(admits("rescue", &its));

        sshd.reloaded_by(|| ctl(&["enable"]).ok());
        drop(sshd);
        assert!(ctl(&["enable"]).ok().contains("nothing to change"));
    });
}

#[test]
#[ignore = "needs root"]
fn the_other_command_is_asked_for_nobody_whom_the_directory_has_or_a_rule_refuses() {
    on_node(|| {
        let site = machine(&KeyPair::new("ann"));
        sh("useradd -u 1500 rescue; useradd -u 1501 taken; useradd -u 1502 mirror; nsscachectl deny denied
            printf 'taken:x:10003:10000::/:/bin/sh\\nmirror:x:1502:10000::/:/bin/sh\\n' >>/etc/passwd.cache").ok();
        site.write("shutout", "left:10009:1\nGone:10008:1\n");
        sh("echo Kim:x:10007:10000::/:/bin/sh >>/etc/passwd.cache").ok();
        install_other("echo other");
        let run = |user: &str, uid: u32| {
            sh(&format!("nsscache-authkeys --username {user} --uid {uid} --else {OTHER}")).run()
        };
        let is_asked = |user, uid| run(user, uid).stdout == "other\n";
        for (user, uid, expected) in [
            ("rescue", 1500, true),
            ("taken", 1501, true),
            ("guest", 70_000, true),
            ("mirror", 1502, false),
            ("ann", 10_002, false),
            ("Ann", 70_000, false),
            ("ann@example.org", 10_002, false),
            ("kim", 70_000, false),
            ("gone", 70_000, false),
            ("left", 70_000, false),
            ("left@example.org", 10_009, false),
            ("denied", 70_000, false),
        ] {
            assert_eq!(is_asked(user, uid), expected, "{user}");
        }
        site.chmod("passwd", 0o666);
        assert_eq!([is_asked("rescue", 1500), is_asked("guest", 70_000)], [true, false]);

        for (script, cause) in
            [("echo other; exit 3", "exit status: 3"), ("echo other; sleep 987 &", "timed out")]
        {
            install_other(script);
            let ran = run("rescue", 1500);
            assert!(
                ran.code == Some(1) && ran.stdout.is_empty() && ran.stderr.contains(cause),
                "{ran:?}"
            );
        }
        wait_until("what it started has ended", || {
            sh("grep -qas '^sleep.987' /proc/[0-9]*/cmdline").run().code != Some(0)
        });
        sh(&format!("chmod g+w {OTHER}")).ok();
        assert!(run("rescue", 1500).stderr.contains("is writable"));
    });
}

#[test]
#[ignore = "needs root"]
fn an_sshd_with_a_file_of_its_own_gets_the_key_command_there() {
    on_old_and_new_nodes(|| {
        let key = KeyPair::new("ann");
        machine(&key);
        sh("sed 1d /etc/ssh/sshd_config >/etc/ssh/own").ok();
        let (sshd, before) = (Sshd::start_with(&["-f", "/etc/ssh/own"]), login_settings());
        sshd.reloaded_by(|| ctl(&["enable"]).ok());
        assert!(sshd.login("ann", &key, "true").is_some());
        drop(sshd);
        assert!(ctl(&["enable"]).ok().contains("nothing to change"));
        ctl(&["disable"]).ok();
        assert_eq!(login_settings(), before);
    });
}

/// Debian's programs do not look in `/usr/etc`, but all that `enable` makes in `/etc` has to lead there.
#[test]
#[ignore = "needs root"]
fn the_distributions_settings_in_usr_etc_stay_in_force() {
    on_node(|| {
        let key = KeyPair::new("ann");
        machine(&key);
        sh("mkdir -p /usr/etc/ssh; cd /etc; echo 'services: files usrfiles' >>nsswitch.conf; echo 'Set max_groups 99' >sudo.conf
            mv nsswitch.conf sudo.conf /usr/etc; sed 1d ssh/sshd_config >/usr/etc/ssh/sshd_config; rm ssh/sshd_config").ok();
        let made =
            || sh("ls -d /etc/nsswitch.conf /etc/sudo.conf /etc/ssh/sshd_config").run().stdout;
        ctl(&["enable"]).ok();
        assert_eq!(
            sh("grep -h 'usrfiles\\|max_groups' /etc/nsswitch.conf /etc/sudo.conf | wc -l").ok(),
            "2\n"
        );
        assert!(Sshd::start().login("ann", &key, "true").is_some());
        assert!(ctl(&["enable"]).ok().contains("nothing to change"));
        sh("echo '# A later package.' >>/usr/etc/sudo.conf; nsscachectl disable").ok();
        assert_eq!(made(), "");

        sh("nsscachectl enable; echo 'Banner none' >>/etc/ssh/sshd_config; echo 'rpc: files' >>/etc/nsswitch.conf; nsscachectl disable").ok();
        assert_eq!(
            sh("cat /etc/ssh/sshd_config").ok(),
            "Include /usr/etc/ssh/sshd_config\nBanner none\n"
        );
        assert_eq!(
            sh("cat /etc/nsswitch.conf").ok(),
            sh("cat /usr/etc/nsswitch.conf; echo 'rpc: files'").ok()
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_setting_that_leaves_a_file_of_ours_unread_is_named() {
    on_node(|| {
        let site = machine(&KeyPair::new("ann"));
        site.write("subuid", "ann:200000:65536\n");
        site.write("automount", "master:/home:-hosts\n");
        sh("echo 'sudoers: sss' >>/etc/nsswitch.conf").ok();
        let refused = ctl(&["enable", "--sudo-group", "cache-admins"]).run();
        assert!(
            refused.code == Some(1)
                && refused.stderr.contains("nsswitch.conf:6 has `sudoers: sss`"),
            "{refused:?}"
        );
        sh("cd /etc; sed -i /^sudoers/d nsswitch.conf; nsscachectl watch --once; nsscachectl enable --sudo-group cache-admins
            touch /usr/sbin/automount; mkdir -p auto.master.d; echo +dir:/etc/auto.master.d >auto.master
            echo +/etc/auto.master.cache >auto.master.d/ours.autofs
            tar -cf /tmp/healthy.tar nsswitch.conf sudoers auto.master ssh").ok();
        let told = || [ctl(&["doctor"]).run().stdout, ctl(&["enable", "--dry-run"]).run().stderr];
        assert!(!told()[0].contains(" settings "), "{:?}", told());
        for (setting, words) in [
            ("echo 'sudoers: sss' >>nsswitch.conf", "`sudoers: sss`"),
            ("echo >sudoers", "#includedir"),
            ("echo 'Defaults !pam_acct_mgmt' >>sudoers", "no denial will hold for sudo"),
            ("echo 'Defaults pam_service=other' >>sudoers", "no denial will hold for sudo"),
            ("sed -i 's/UsePAM yes/UsePAM no/' ssh/sshd_config", "`UsePAM no`"),
            ("echo 'subid: sss' >>nsswitch.conf", "`subid: sss`"),
            ("echo 'automount: sss' >>nsswitch.conf", "`automount: sss`"),
            ("echo >auto.master", "lacks the line +/etc/auto.master.cache"),
        ] {
            sh(setting).current_dir("/etc").ok();
            assert!(told().iter().all(|it| it.contains(words)), "{setting}: {:?}", told());
            sh("tar -xf /tmp/healthy.tar -C /etc").ok();
        }
        let _sshd = Sshd::start_with(&["-oUsePAM=no"]);
        assert!(told().iter().all(|it| it.contains("`UsePAM no`")));
    });
}
