//! nsscache's verbs and flags, with the output that scripts parse.

use std::process::Stdio;

use rig::node::{self, on_node};

use super::*;

#[test]
#[ignore = "needs root"]
fn its_cron_line_and_the_verbs_of_its_manual_work() {
    on_node(|| {
        let _slapd = serve(&(many_users(2) + &lab(&[])));
        sh("ln -s nsscachectl /usr/local/bin/nsscache; mv /etc/nsscache.conf /etc/site.conf").ok();
        let nsscache =
            |arguments: &str| sh(&format!("TZ=UTC nsscache -c /etc/site.conf {arguments}"));
        assert_eq!(
            nsscache("status -m group").run().stdout,
            "NSS map: group\nlast-modify-timestamp: Unknown\nNSS map: group\nlast-update-timestamp: Unknown\n"
        );
        for arguments in [
            "-v update --sleep 1",
            "update -f -s 0 -m passwd",
            "update --full --force-write",
            "repair",
            "verify",
            "verify -m group",
            "help update",
        ] {
            nsscache(arguments).ok();
        }

        sh("for stamp in /var/lib/nsscache/timestamp-*; do echo 2001-09-09T01:46:40Z >$stamp; done").ok();
        assert!(
            nsscache("status")
                .ok()
                .starts_with("NSS map: passwd\nlast-modify-timestamp: Sun Sep  9 01:46:40 2001\n")
        );
        assert_eq!(
            nsscache("status -m shadow --epoch --template '%(map)s|%(key)s=%(value)s'").ok(),
            "shadow|last-modify-timestamp=1000000000\nshadow|last-update-timestamp=1000000000\n"
        );
        assert!(
            ctl(&["-c", "/etc/site.conf", "status"]).ok().contains("/etc/nsscache/sshkey.cache")
        );

        node::use_services("files");
        let unserved = nsscache("verify").run();
        assert!(
            unserved.code == Some(1) && unserved.stderr.contains("glibc does not give 2"),
            "{unserved:?}"
        );
        assert_eq!(nsscache("sync --every 0").run().code, Some(2));
    });
}

#[test]
#[ignore = "needs root"]
fn force_lock_ends_the_run_that_holds_the_lock() {
    on_node(|| {
        let slapd = serve(&(many_users(2) + &lab(&[])));
        let silent = std::net::TcpListener::bind("127.0.0.1:1389").unwrap();
        configure(&Slapd::config("ldap://127.0.0.1:1389"), "");
        let mut stuck = ctl(&["update"]).stderr(Stdio::null()).in_background();
        let _connection = silent.accept().unwrap();
        configure(&Slapd::config(&slapd.uri), "");
        assert_eq!(ctl(&["update"]).run().code, Some(200));
        ctl(&["update", "--force-lock"]).ok();
        assert_eq!(stuck.0.wait().unwrap().code(), None);
        ctl(&["status"]).ok();
    });
}
