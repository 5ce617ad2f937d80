//! `nsscachectl homes`.

use std::fs;

use rig::node::{self, on_node};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, Site, sh};

use crate::machine::{ctl, fill_etc};

const NEW_HOME: &str = "/home/ann 5000:6000 700\n/home/ann/.config 5000:6000 750\n/home/ann/.config/rc 5000:6000 640\n\
                        /home/ann/.profile 5000:6000 644\n/home/ann/link 5000:6000 777\n";

/// An empty `/home`, a small skeleton, and ann with this home.
fn machine(home: &str, others: &str) {
    Site::on_node("/etc").write("passwd", format!("ann:x:5000:6000::{home}:/bin/sh\n{others}"));
    sh("rm -rf /home/* /etc/skel /tmp/outside; chown 0 /home; chmod 755 /home
        mkdir /etc/skel /tmp/outside; echo secret >/tmp/outside/secret; cd /etc/skel
        mkdir -m 750 .config; echo rc >.config/rc; chmod 640 .config/rc; echo profile >.profile; ln -s /tmp/outside/secret link")
    .ok();
}

fn tree() -> String {
    sh("find /home /tmp/outside -mindepth 1 -printf '%p %U:%G %m\n' | LC_ALL=C sort | grep -vx '/tmp/outside/secret 0:0 644' || true").ok()
}

#[test]
#[ignore = "needs root"]
fn a_missing_empty_or_skeleton_home_becomes_the_users() {
    on_node(|| {
        node::install();
        for (before, action) in [
            ("true", "created"),
            ("mkdir -m 722 /home/ann", "handed over"),
            ("cp -a /etc/skel /home/ann; chmod 700 /home/ann", "handed over"),
        ] {
            machine("/home/ann", "svc:x:5001:6000::/nonexistent:/bin/false\n");
            sh(before).ok();
            let untouched = tree();
            assert!(ctl(&["homes", "--dry-run"]).ok().starts_with("ann: would "));
            assert_eq!(tree(), untouched);
            assert_eq!(
                sh("umask 77; nsscachectl homes").ok(),
                format!("ann: {action} /home/ann\n")
            );
            assert_eq!(tree(), NEW_HOME, "{before}");
            assert_eq!(fs::read_to_string("/home/ann/.config/rc").unwrap(), "rc\n");
            assert_eq!(ctl(&["homes", "ann", "root"]).ok(), "");
        }
        assert_eq!(ctl(&["homes", "ghost"]).run().code, Some(1));

        machine("/tmp/outside/dept/a.n", "");
        ctl(&["homes", "--base", "/tmp/outside/"]).ok();
        assert!(
            tree().starts_with("/tmp/outside/dept 0:0 755\n/tmp/outside/dept/a.n 5000:6000 700\n")
        );
    });
}

#[test]
#[ignore = "needs root"]
fn what_is_not_plainly_hers_is_left_alone() {
    on_node(|| {
        node::install();
        // Her home, another user's line, what is there, the reason, and whether --recursive overrides it.
        for (home, other, before, reason, is_overridden) in [
            ("/home", "", "true", "not strictly below", false),
            ("/homeless/ann", "", "true", "not strictly below", false),
            ("/home/../tmp/outside/ann", "", "true", "not strictly below", false),
            ("home/ann", "", "true", "not strictly below", false),
            ("/home/ann", "", "ln -s /tmp/outside ann", "symlink", false),
            ("/home/ann", "", "ln -s /tmp/outside/new ann", "symlink", false),
            ("/home/x/ann", "", "ln -s /tmp/outside x", "symlink", false),
            ("/home/x/ann", "", "mkdir x; chown 5001 x", "/home/x is not owned by root", false),
            ("/home/ann", "", "mkdir ann; chmod 777 .", "writable by others", false),
            ("/home/ann", "", "mkdir ann; chown 5001 ann", "owned by uid 5001", false),
            ("/home/ann", "", "mkdir -m 2770 ann; chgrp 7000 ann", "it is shared, by", false),
            ("/home/ann", "", "mkdir -m 750 ann; chgrp 6000 ann", "it is shared, by", false),
            ("/home/ann", "", "mkdir -m 1777 ann", "it is shared, by", false),
            ("/home/ann", "", "mkdir ann; setfacl -m u:5001:rwx ann", "it is shared, by", false),
            ("/home/data", "", "mkdir data", "not named after the user", false),
            ("/home/both", "/home//both/", "true", "shared with another user", false),
            ("/home/ann", "/home/ann/bob", "mkdir ann", "shared with another user", false),
            ("/home/bob/ann", "/home/bob", "true", "shared with another user", false),
            ("/home/ann", "", "mkdir ann; echo x >ann/notes", "--recursive", true),
            ("/home/ann", "", "mkdir ann; echo changed >ann/.profile", "--recursive", true),
            (
                "/home/ann",
                "",
                "mkdir ann; cp /etc/skel/.profile copy; ln copy ann/.profile",
                "--recursive",
                true,
            ),
        ] {
            machine(home, &format!("bob:x:5001:6000::{other}:\n"));
            sh(before).current_dir("/home").ok();
            let untouched = tree();
            for flags in
                [&[][..], &["--recursive"]].into_iter().take(if is_overridden { 1 } else { 2 })
            {
                let ran = ctl(&["homes", "ann"]).args(flags).run();
                assert!(
                    ran.code == Some(1) && ran.stderr.contains(reason),
                    "{home}, {before}: {ran:?}"
                );
                assert_eq!(tree(), untouched, "{home}, {before}");
            }
        }
        machine("/home/ann", "");
        sh("echo ann:x:900:900::/:/bin/sh >>/etc/passwd").ok();
        assert!(ctl(&["homes"]).run().stderr.contains("a local account") && tree().is_empty());
    });
}

#[test]
#[ignore = "needs root"]
fn recursive_takes_only_roots_own_single_files() {
    on_node(|| {
        node::install();
        machine("/home/ann", "");
        sh("mkdir -p ann/work ann/bobs ann/mount; cd ann; touch work/notes bobs/roots ../elsewhere; chown 5001 bobs
            ln -s /tmp/outside escape; ln ../elsewhere linked; mkdir hers; touch hers/planted; chown 5000 hers; mkfifo fifo; mount --bind /tmp/outside mount")
        .current_dir("/home")
        .ok();
        let ran = ctl(&["homes", "--recursive"]).run();
        assert!(
            ran.code == Some(1) && ran.stderr.contains("handed over, but for 5 files"),
            "{ran:?}"
        );
        assert_eq!(
            sh("find /home /tmp/outside -uid 5000 | LC_ALL=C sort").ok(),
            "/home/ann\n/home/ann/escape\n/home/ann/hers\n/home/ann/work\n/home/ann/work/notes\n"
        );

        // Anyone could have moved it there.
        sh("umount /home/ann/mount").ok();
        machine("/home/ann", "");
        sh("mkdir -m 777 /home/ann; install -m 600 /dev/null /home/ann/roots").ok();
        assert!(ctl(&["homes", "--recursive"]).run().stderr.contains("but for 1 file"));
        assert_eq!(tree(), "/home/ann 5000:6000 755\n/home/ann/roots 0:0 600\n");
    });
}

#[test]
#[ignore = "needs root"]
fn logins_at_the_same_time_make_one_whole_home() {
    on_node(|| {
        node::install();
        for _ in 0..10 {
            machine("/home/ann", "");
            std::thread::scope(|scope| {
                (0..6).for_each(|_| drop(scope.spawn(|| ctl(&["homes", "ann"]).ok())))
            });
            assert_eq!(tree(), NEW_HOME);
        }
    });
}

#[test]
#[ignore = "needs root"]
fn from_pam_exec_it_serves_the_one_who_logs_in() {
    on_node(|| {
        let key = KeyPair::new("ann");
        node::install();
        fill_etc(&format!("ann:{}\nroot:{}\n", key.line(), key.line()));
        sh("echo 'session required pam_exec.so /usr/local/bin/nsscachectl homes' >>/etc/pam.d/common-session").ok();
        let sshd = Sshd::with_key_command("");
        assert_eq!(
            sshd.login("ann", &key, "stat -c '%U %n' $PWD").as_deref(),
            Some("ann /home/ann\n")
        );
        fs::remove_file("/etc/passwd.cache").unwrap();
        assert_eq!(sshd.login("root", &key, "ls /home").as_deref(), Some("ann\n"));
    });
}
