//! The Debian packages, from build to purge.

use std::fs;

use rig::built::PACKAGES;
use rig::guide::INSTALL_PACKAGES;
use rig::node::{self, on_node};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, built, sh};

use crate::machine::{JDOE_ID, fill_etc, login_settings, reset_login_settings};

#[test]
fn the_packages_are_whole_and_lintian_finds_no_error() {
    let in_folder = |script: &str| sh(script).current_dir(&*PACKAGES).ok();
    in_folder("lintian --allow-root --fail-on error ./*.changes");
    assert_eq!(
        in_folder("dpkg-deb -f libnss-cache-rs_*.deb Multi-Arch Provides Conflicts Replaces"),
        "Multi-Arch: same\nProvides: libnss-cache\nConflicts: libnss-cache\nReplaces: libnss-cache\n"
    );
    let files = in_folder("for package in *.deb; do dpkg-deb -c $package; done");
    for file in [
        "-linux-gnu/libnss_cache.so.2",
        "/man8/libnss_cache.8.gz",
        "/man1/nsscache-authkeys.1.gz",
        "/man1/nsscache-krb.1.gz",
        "-linux-gnu/nsscache/libnsscache_spank.so",
        "/systemd/system/nsscache-krb-keeper.service",
        "/man1/nsscache-password.1.gz",
        "/systemd/system/nsscache-password.socket",
        "/systemd/system/nsscache-password@.service",
        "/man1/nsscachectl.1.gz",
        "/man1/nsscachectl-doctor.1.gz",
        "/man1/nsscache-kube-webhook.1.gz",
        "/man1/kubectl-nsscache-setup.1.gz",
        "/systemd/system/nsscache-kube.service",
        "/man1/nsscache-ssh-ca-serve.1.gz",
        "/man1/nsscache-ssh-setup.1.gz",
        "/systemd/system/nsscache-ssh-ca.service",
        "/bash-completion/completions/nsscache-authkeys",
        "/bash-completion/completions/nsscachectl",
        "/zsh/vendor-completions/_nsscachectl",
        "/fish/vendor_completions.d/nsscachectl.fish",
        "/systemd/system/nsscache-watch.service",
        "/systemd/system/nsscache-sync.timer",
        "/examples/active-directory.conf",
        "/examples/alerts.yml",
        "/systemd/system/nsscache-pull.service",
        "/systemd/system/nsscache-follow.service",
        "/examples/nsscache-pull",
        "/examples/nginx-feed.conf",
        "/doc/nsscachectl/docs/guide/one-node.md",
        "/doc/nsscachectl/docs/reference/files.md",
        "/doc/nsscachectl/CHANGELOG.md",
    ] {
        assert!(files.contains(&format!("{file}\n")), "no {file} in {files}");
    }
    assert_eq!(
        in_folder("dpkg-deb -f nsscachectl_*.deb Version").trim(),
        env!("CARGO_PKG_VERSION")
    );
}

#[test]
#[ignore = "needs root"]
fn install_over_libnss_cache_enable_log_in_upgrade_and_purge() {
    let (ours, debians) = (&*PACKAGES, built::downloaded("libnss-cache"));
    on_node(|| {
        let run = |script: &str| {
            sh(script)
                .env("ours", ours)
                .env("debians", &debians)
                .env("DEBIAN_FRONTEND", "noninteractive")
                .ok()
        };
        let key = KeyPair::new("jdoe");
        reset_login_settings();
        node::use_services("files cache");
        fill_etc(&format!("jdoe:{}\n", key.line()));
        // Rebuilding the index of manual pages would take most of the time.
        run("rm -f /var/lib/man-db/auto-update; dpkg -i $debians");
        assert_eq!(run("id jdoe"), JDOE_ID);
        let (sshd, before) = (Sshd::start(), login_settings());

        let as_in_the_guides = INSTALL_PACKAGES.replace("sudo apt", "apt-get -y");
        run(&format!("cd /run; bash -c '{as_in_the_guides}'; apt-get install -y $ours/*.deb"));
        assert!(
            run("dpkg -S /usr/lib/*/libnss_cache.so*")
                .lines()
                .all(|line| line.starts_with("libnss-cache-rs:"))
        );
        assert_eq!(login_settings(), before);
        assert_eq!(run("id jdoe"), JDOE_ID);
        assert_eq!(sshd.login("jdoe", &key, "id"), None);

        sshd.reloaded_by(|| run("nsscachectl enable --sudo-group slurm-users"));
        assert_eq!(sshd.login("jdoe", &key, "sudo -n whoami").as_deref(), Some("root\n"));
        run("echo 'lab (,jdoe,)' >/etc/netgroup.cache; nsscachectl index; rm /etc/netgroup.cache
             test -e /etc/netgroup.cache.idx; nsscachectl homes; nsscachectl doctor jdoe");

        let enabled = login_settings();
        run("mkdir /tmp/next; cd /tmp/next
             for package in $ours/*.deb; do
                 dpkg-deb -R $package tree
                 sed -i \"s/$(dpkg-deb -f $package Version)/99/g\" tree/DEBIAN/control
                 dpkg-deb -Znone -b tree .; rm -r tree
             done
             apt-get install -y ./*.deb");
        assert_eq!(run("dpkg-query -W -f '${Version}' nsscachectl"), "99");
        assert_eq!(login_settings(), enabled);
        assert_eq!(sshd.login("jdoe", &key, "id").as_deref(), Some(JDOE_ID));

        run("echo 'AuthorizedKeysCommand /usr/bin/nsscache-authkeys' >/etc/ssh/sshd_config.d/site.conf
             if /var/lib/dpkg/info/nsscache-authkeys.prerm remove 2>/tmp/why; then exit 1; fi
             grep site.conf /tmp/why; rm /etc/ssh/sshd_config.d/site.conf");

        // Removing the key command alone must not leave sshd pointing at it.
        // No systemd can run on this node, so only the request to it is seen.
        run("mkdir -p /run/systemd/system; cd /usr/bin; rm -f systemctl deb-systemd-invoke
             printf '#!/bin/sh\necho \"$@\" >>/tmp/asked\n' >systemctl; chmod +x systemctl
             ln -s systemctl deb-systemd-invoke");
        sshd.reloaded_by(|| run("apt-get remove -y nsscache-authkeys"));
        for unit in fs::read_dir(format!("{}/deploy/systemd", node::PROJECT)).unwrap() {
            let unit = unit.unwrap().file_name().into_string().unwrap();
            if !unit.contains("-krb-") {
                run(&format!("grep '^stop.* {unit}' /tmp/asked"));
            }
        }
        assert_eq!(login_settings(), before);
        run("mkdir /var/lib/nsscache-krb; apt-get purge -y nsscache-krb nsscache-password");
        run(
            "apt-get purge -y nsscachectl libnss-cache-rs nsscache-kube kubectl-nsscache nsscache-ssh-ca nsscache-ssh",
        );
        assert_eq!(
            run(
                "find /etc /usr/bin /usr/lib /var/cache /var/lib -name '*.cache.idx' -o -name '*nss*cache*'"
            ),
            ""
        );

        // And back.
        run("dpkg -i $debians");
        assert_eq!(run("id jdoe"), JDOE_ID);
    });
}
