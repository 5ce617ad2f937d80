//! `docs/guide/sync.md`.

use std::fs;

use rig::guide::{self, Guide};
use rig::node::{self, on_node};
use rig::slapd::{ADMIN, PASSWORD, SUFFIX};
use rig::ssh::{KeyPair, Sshd};
use rig::{Run, sh, wait_until};

use super::{locking_jdoe, start_directory};
use crate::sync::{delete, many_users};

#[test]
#[ignore = "needs root"]
fn the_maps_follow_the_directory_and_a_mass_removal_waits_for_the_operator() {
    on_node(|| {
        let key = KeyPair::new("jdoe");
        node::install();
        let slapd = start_directory(&key, &many_users(40));
        fs::write(format!("{}/ldap-password", guide::FOLDER), PASSWORD).unwrap();
        let mut guide = Guide::open("sync")
            .replace("ldaps://ldap.example.org", &slapd.uri)
            .replace("cn=reader,dc=example,dc=org", ADMIN)
            .replace("dc=example,dc=org", SUFFIX)
            .without_systemd("nsscache-follow");
        let sshd = Sshd::with_key_command("-- %u");
        let users = || sh("getent -s cache passwd").ok().lines().count();

        assert!(guide.step("Configure").ok().contains("+ jdoe"));
        assert_eq!(users(), 0);
        guide.step("Follow the directory").ok();
        assert_eq!(sshd.login("jdoe", &key, "id -gn").as_deref(), Some("lab\n"));
        guide.step("Monitor").ok();

        slapd.modify(&locking_jdoe());
        wait_until("she is refused", || sshd.login("jdoe", &key, "true").is_none());

        delete(&slapd, 0..40);
        wait_until("the alert fires", || guide.step("Monitor").run().code == Some(1));
        assert!(users() > 30);
        // The service may hold the lock for a moment.
        wait_until("the removal is allowed", || {
            guide.step("Allow a mass removal").run().code == Some(0)
        });
        assert_eq!(users(), 1);
    });
}
