//! The RPMs, from build to erasure. A throwaway node is their root.

use rig::node::{self, on_node};
use rig::rpm::assert_mirrored;
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, sh};

use crate::DIST;
use crate::machine::{JDOE_ID, fill_etc, login_settings, reset_login_settings};

#[test]
fn they_mirror_the_debian_packages_and_require_only_what_rhel_8_has() {
    assert_mirrored(&DIST, &DIST);
    let required = sh("rpm -qp --requires ./*.rpm").current_dir(&*DIST).ok();
    let minor = |text: &str| text.split(['.', ')']).next().unwrap().parse::<u32>().unwrap();
    assert_eq!(required.split("GLIBC_2.").skip(1).map(minor).max(), Some(28), "{required}");
    assert!(!required.contains("krb5"), "{required}");
}

#[test]
fn install_enable_log_in_upgrade_and_erase() {
    let dist = &*DIST;
    on_node(|| {
        let run = |script: &str| sh(script).env("dist", dist).ok();
        let key = KeyPair::new("jdoe");
        reset_login_settings();
        fill_etc(&format!("jdoe:{}\n", key.line()));
        let (sshd, before) = (Sshd::start(), login_settings());

        // RHEL's loader looks there. rpm knows nothing of this machine's own packages.
        run("echo /usr/lib64 >/etc/ld.so.conf.d/rhel.conf; rpm -i --nodeps $dist/*.x86_64.rpm");
        run(
            "rpm -Va --nodeps; test -L /etc/systemd/system/multi-user.target.wants/nsscache-watch.service",
        );
        assert_eq!(run("find /etc/systemd -name 'nsscache*' | wc -l"), "1\n");
        assert_eq!(login_settings(), before);
        sshd.reloaded_by(|| run("nsscachectl enable --sudo-group slurm-users"));
        assert_eq!(sshd.login("jdoe", &key, "sudo -n whoami").as_deref(), Some("root\n"));
        run("nsscachectl index; nsscachectl homes; nsscachectl doctor jdoe");

        let enabled = login_settings();
        run(&format!(
            "cd {}; sed 's/^Release:.*/Release: 99/' deploy/rpm/nss-cache.spec >/tmp/next.spec
             export CARGO_TARGET_DIR={}/portable/x86_64-unknown-linux-gnu
             rpmbuild -bb --nodeps --build-in-place --with prebuilt /tmp/next.spec
             rpm -U --nodeps ~/rpmbuild/RPMS/*/*.rpm",
            node::PROJECT,
            node::TARGET
        ));
        assert_eq!(run("rpm -q --qf '%{RELEASE}' nsscachectl"), "99");
        assert_eq!(login_settings(), enabled);
        assert_eq!(sshd.login("jdoe", &key, "id").as_deref(), Some(JDOE_ID));

        // sshd must never point at a missing command.
        assert!(sh("rpm -e nsscache-authkeys").run().stderr.contains("is needed by"));
        sshd.reloaded_by(|| run("rpm -e nsscachectl"));
        assert_eq!(login_settings(), before);
        run(
            "echo 'AuthorizedKeysCommand /usr/bin/nsscache-authkeys' >/etc/ssh/sshd_config.d/site.conf",
        );
        assert!(sh("rpm -e nsscache-authkeys").run().stderr.contains("site.conf"));
        run(
            "test -x /usr/bin/nsscache-authkeys; rm /etc/ssh/sshd_config.d/site.conf; rpm -e $(rpm -qa)",
        );
        let left = "find /etc /usr/bin /usr/lib64 /usr/lib/systemd -name '*.cache.idx' -o -name '*nss*cache*'";
        assert_eq!(run(left), "");
        run("test -s /etc/passwd.cache");
    });
}
