//! From the released Debian packages to those of `make dist`.

use std::fs;
use std::path::PathBuf;

use rig::node::{self, on_node};
use rig::slapd::{SUFFIX, Slapd, TREE};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, built, sh};

use crate::DIST;
use crate::machine::{login_settings, reset_login_settings};

const RELEASE: &str = "476f753";

/// The release's own packages, or `None` in a checkout without the history.
fn released_packages() -> Option<PathBuf> {
    let folder = built::rig_folder().join(format!("release-{RELEASE}"));
    if !node::is_inside() && !folder.join("whole").exists() {
        let in_checkout =
            |script: &str| sh(script).env("folder", &folder).current_dir(built::project()).run();
        let extract = format!(
            "git cat-file -e {RELEASE}; mkdir -p $folder; git archive {RELEASE} | tar -xC $folder"
        );
        if in_checkout(&extract).code == Some(0) {
            let mut make = built::make("deb");
            make.current_dir(&folder).env("CARGO_TARGET_DIR", "target");
            make.envs([
                ("CARGO_PROFILE_RELEASE_OPT_LEVEL", "0"),
                ("CARGO_PROFILE_RELEASE_LTO", "off"),
            ])
            .ok();
            fs::write(folder.join("whole"), "").unwrap();
        }
    }
    folder.join("whole").exists().then(|| folder.join("target/deb"))
}

fn user(number: u32, key: &KeyPair) -> String {
    format!(
        "dn: uid=u{number},ou=users,{SUFFIX}\nobjectClass: account\nobjectClass: posixAccount
objectClass: ldapPublicKey\nuid: u{number}\ncn: u\nuidNumber: {}\ngidNumber: 10000\nhomeDirectory: /
loginShell: /bin/sh\nsshPublicKey: {}\n\n",
        20_000 + number,
        key.line()
    )
}

#[test]
fn an_enabled_node_goes_on_admitting_its_users_and_loses_nothing() {
    let (dist, released) = (&*DIST, released_packages());
    on_node(|| {
        let run = |script: &str| {
            sh(script).env("dist", dist).env("DEBIAN_FRONTEND", "noninteractive").ok()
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
        if let Some(released) = &released {
            run(&format!("apt-get install -y {}/*.deb; nsscachectl sync", released.display()));
            delete_u0();
            run("nsscachectl sync; nsscachectl enable --sudo-group lab");
        } else {
            delete_u0();
            run(&format!(
                "cp -r --no-preserve=mode {}/tests/stored/node-1/* /
                 sed -i s,/usr/local/bin,/usr/bin, /etc/ssh/sshd_config.d/00-nsscache.conf
                 echo 'u1:{}' >/etc/nsscache/sshkey.cache",
                node::PROJECT,
                key.line()
            ));
        }
        let sshd = Sshd::start();
        let logs_in = || sshd.login("u1", &key, "id -nu").as_deref() == Some("u1\n");
        let stored =
            || login_settings() + &run("find /etc/nsscache* -type f -exec cksum {} + | sort");
        let before = stored();
        assert_eq!(logs_in(), released.is_some());

        let mut upgrade = sh("apt-get install -y $dist/*_amd64.deb >/tmp/apt.log 2>&1")
            .env("dist", dist)
            .in_background();
        while released.is_some() && upgrade.0.try_wait().unwrap().is_none() {
            assert!(logs_in());
        }
        assert!(upgrade.0.wait().unwrap().success(), "{}", run("cat /tmp/apt.log"));
        run("cd $dist/../portable/x86_64-*/release; cmp nsscachectl /usr/bin/nsscachectl
             cmp libnss_cache.so /usr/lib/x86_64-linux-gnu/libnss_cache.so.2");
        assert_eq!(stored(), before);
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
