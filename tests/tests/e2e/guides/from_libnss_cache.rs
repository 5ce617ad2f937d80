//! `docs/guide/from-libnss-cache.md`. The tests of the packages show that apt swaps the modules.

use std::fs;

use rig::guide::{Guide, INSTALL_PACKAGES};
use rig::node::{self, on_node};
use rig::slapd::Slapd;
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, built, sh};

use super::{locking_jdoe, start_directory};
use crate::machine::reset_login_settings;
use crate::sync::configure;

/// Google's module, a key script that leaves a trace, and the files as nsscache writes them.
const THEIR_NODE: &str = r#"
    dpkg-deb -x $deb /tmp/google; cp -L $(find /tmp/google -name libnss_cache.so.2) /usr/lib; ldconfig
    printf '#!/bin/sh\ntouch /run/their-script-ran; cut -d: -f2 /etc/sshkey.cache\n' >/usr/bin/their-script
    chmod 755 /usr/bin/their-script
    printf 'AuthorizedKeysCommand /usr/bin/their-script\nAuthorizedKeysCommandUser root\n' >>/etc/ssh/sshd_config
    cd /etc
    echo jdoe:x:10001:10000:User:/home/jdoe:/bin/sh >passwd.cache
    echo 'lab:*:10000:jdoe' >group.cache
    echo "jdoe:$key" >sshkey.cache
    umask 77; echo 'jdoe:*:::::::' >shadow.cache"#;

#[test]
#[ignore = "needs root"]
fn a_user_logs_in_at_each_stage_of_the_move_and_of_the_way_back() {
    let google = built::downloaded("libnss-cache");
    on_node(|| {
        let key = KeyPair::new("jdoe");
        let slapd = start_directory(&key, "");
        configure(&Slapd::config(&slapd.uri), "files_dir = /etc");
        reset_login_settings();
        node::use_services("files cache");
        sh(THEIR_NODE).env("deb", &google).env("key", key.line()).ok();
        let program = built::program("nsscachectl");
        let mut guide = Guide::open("from-libnss-cache")
            .replace("target/release/nsscachectl", program.to_str().unwrap())
            .omit(INSTALL_PACKAGES)
            .omit("sudo apt remove nsscache")
            .replace("/usr/bin/nsscachectl", "/usr/local/bin/nsscachectl")
            .omit("sudo apt purge nsscachectl nsscache-authkeys libnss-cache-rs")
            .omit("sudo apt install libnss-cache");
        let sshd = Sshd::start();
        let logs_in = || sshd.login("jdoe", &key, "id -gn").as_deref() == Some("lab\n");
        let their_script_ran = || fs::remove_file("/run/their-script-ran").is_ok();
        assert!(logs_in() && their_script_ran());

        guide.step("Check the files").ok();
        sh("mv /usr/lib/libnss_cache.so.2 /tmp").ok();
        node::install();
        sshd.reloaded_by(|| guide.step("Replace the module and the key script").ok());
        assert!(logs_in() && !their_script_ran());

        guide.step("Replace nsscache").ok();
        sh("cp -a /etc/*.cache /tmp/google; nsscache update --full").ok();
        assert!(logs_in());
        slapd.modify(&locking_jdoe());
        sh("nsscache update --full").ok();
        assert!(!logs_in());

        sshd.reloaded_by(|| guide.step("Go back").ok());
        sh("rm /usr/local/lib/libnss_cache.so.2; mv /tmp/libnss_cache.so.2 /usr/lib; ldconfig
            mv /tmp/google/*.cache /etc")
        .ok();
        assert!(logs_in() && their_script_ran());
    });
}
