//! From the Debian packages of the last release to those of `make deb`.

use std::fs;

use rig::node::on_node;
use rig::slapd::{SUFFIX, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, built, released, sh};

use crate::machine::{login_settings, reset_login_settings};
use crate::site::user;

#[test]
fn an_enabled_node_goes_on_admitting_its_users_and_loses_nothing() {
    let (packages, released) = (&*built::PACKAGES, released::packages());
    on_node(|| {
        let run = |script: &str| {
            sh(script).env("packages", packages).env("DEBIAN_FRONTEND", "noninteractive").ok()
        };
        let key = KeyPair::new("u1");
        let lab = format!(
            "dn: cn=lab,ou=groups,{SUFFIX}\nobjectClass: posixGroup\ncn: lab\ngidNumber: 10000\nmemberUid: u0\nmemberUid: u1\n\n"
        );
        let users: String = (0..3).map(|number| user(number, &key)).collect();
        let slapd = Slapd::start(&format!("{TREE}{users}{lab}"), "");
        fs::write("/etc/nsscache.conf", Slapd::config(&slapd.uri)).unwrap();
        let delete_u0 =
            || slapd.modify(&format!("dn: uid=u0,ou=users,{SUFFIX}\nchangetype: delete\n"));
        reset_login_settings();
        // Rebuilding the index of manual pages would take most of the time.
        run("rm -f /var/lib/man-db/auto-update");
        run(&format!("apt-get install -y {}/*.deb; nsscachectl sync", released.display()));
        delete_u0();
        run("nsscachectl sync; nsscachectl enable --sudo-group lab");
        let sshd = Sshd::start();
        let logs_in = || sshd.login("u1", &key, "id -nu").as_deref() == Some("u1\n");
        let stored = || {
            let all =
                login_settings() + &run("find /etc/nsscache* -type f -exec cksum {} + | sort");
            // The upgrade adds these.
            let is_old = |line: &&str| {
                !["common-account", "polkit-1", "-shared-1"].iter().any(|it| line.contains(it))
            };
            String::from_iter(all.split_inclusive('\n').filter(is_old))
        };
        let before = stored();
        assert!(logs_in());

        let mut upgrade = sh("apt-get install -y $packages/*.deb >/tmp/apt.log 2>&1")
            .env("packages", packages)
            .in_background();
        while upgrade.0.try_wait().unwrap().is_none() {
            assert!(logs_in());
        }
        assert!(upgrade.0.wait().unwrap().success(), "{}", run("cat /tmp/apt.log"));
        run("cd $packages/../release; cmp nsscachectl /usr/bin/nsscachectl
             cmp libnss_cache.so /usr/lib/*-linux-gnu/libnss_cache.so.2");
        assert_eq!(stored(), before);
        run("grep nsscache-authkeys /etc/pam.d/common-account");
        assert!(logs_in());

        // Only what the release stored tells that u0 has left.
        run("nsscachectl sync");
        assert_eq!(run("getent group lab"), "lab:*:10000:u1\n");
        assert!(logs_in());
        sshd.reloaded_by(|| run("apt-get remove -y nsscachectl"));
        assert_eq!(run("find /etc/sudoers.d /etc/ssh -name '*nsscache*'"), "");
        assert!(!logs_in());
    });
}
