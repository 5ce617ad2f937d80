//! The configuration and its secrets, as people save them.

use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;

use rig::node::{self, on_node};
use rig::slapd::{ADMIN, PASSWORD, Slapd};

use super::ldap::small_directory;
use super::*;

const SECRET: &str = "/etc/nsscache.secret";

/// Where the examples have it, for root alone.
pub fn save_secret(content: impl AsRef<[u8]>) {
    fs::write(SECRET, content).unwrap();
    fs::set_permissions(SECRET, Permissions::from_mode(0o600)).unwrap();
}

fn start() -> (Slapd, String) {
    node::install();
    let slapd = Slapd::start(&small_directory(), "");
    let bind = format!("ldap_bind_dn = {ADMIN}\nldap_bind_password_file = {SECRET}\n");
    let config = Slapd::config(&slapd.uri) + &bind;
    save_secret(PASSWORD);
    (slapd, config)
}

#[test]
#[ignore = "needs root"]
fn a_secret_is_read_as_editors_save_it() {
    on_node(|| {
        let (_slapd, config) = start();
        fs::write("/etc/nsscache.conf", format!("\u{feff}{}", config.replace('\n', "\r\n")))
            .unwrap();
        for content in ["007", "007\n\n", "\u{feff}007", "\u{feff}007\r\n"] {
            save_secret(content);
            assert_eq!(sync(), "", "{content:?}");
        }
        save_secret(b"\xff\xfe0\x000\x007\x00");
        assert_fails_unchanged("save it as UTF-8");

        let url = scim::mock_users(|_, from, _| scim::ok(scim::page(&scim::users(0..1), from, 1)));
        scim::use_server(&url, "maps = passwd");
        fs::remove_dir_all("/etc/nsscache").unwrap();
        save_secret("\u{feff}t0ken \r\n");
        assert_eq!(sync(), "");
        save_secret("# From the portal\nhunter2\n");
        let ran = assert_fails_unchanged("scim_auth_token: the token has a line break");
        assert!(!ran.stderr.contains("hunter2"));
    });
}

#[test]
#[ignore = "needs root"]
fn a_secret_that_everyone_can_read_gets_a_warning() {
    on_node(|| {
        let (_slapd, config) = start();
        let inline = format!("ldap_bind_password_file =\nldap_bind_password = {PASSWORD}");
        for (changes, file, key) in [
            ("", SECRET, "ldap_bind_password"),
            (&inline, "/etc/nsscache.conf", "ldap_bind_password"),
            ("scim_auth_token = t0ken", "/etc/nsscache.conf", "scim_auth_token"),
        ] {
            configure(&config, changes);
            sh(&format!("chmod 644 {file}")).ok();
            let warnings = sync();
            let expected = format!("{file} holds {key}, and every user can read it");
            assert!(warnings.contains(&expected) && warnings.lines().count() == 1, "{warnings}");
            sh(&format!("chmod 640 {file}")).ok();
            assert_eq!(sync(), "");
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_trailing_comment_and_an_unknown_key_get_a_warning() {
    on_node(|| {
        let (_slapd, config) = start();
        let comment = "ldap_default_shell seems to end in a comment";
        for (change, warning) in [
            ("ldap_default_shell = /bin/sh # for now", comment),
            ("ldap_default_shell = /bin/sh ;for now", comment),
            ("ldap_default_shell = # none", comment),
            ("ldap_default_shell = '/bin/a #b'", ""),
            ("ldap_default_shell = /bin/c#", ""),
            ("ldap_scop = sub", "ldap_scop is ignored; did you mean ldap_scope?\n"),
            ("ldap_rfc2307_bis = 1", "did you mean ldap_rfc2307bis?\n"),
            ("ldap-bind-dn = x", "did you mean ldap_bind_dn?\n"),
            ("ldap_port = 389", "ldap_port is ignored\n"),
            ("ldap_attr_mail = x", "ldap_attr_mail is ignored\n"),
            ("ldap_tls_ciphers = x", "ldap_tls_ciphers is ignored\n"),
            ("nssdb_dir = x", "nssdb_dir is ignored\n"),
        ] {
            configure(&config, change);
            let warnings = sync();
            assert!(warnings.contains(warning), "{change}: {warnings}");
            assert_eq!(warnings.is_empty(), warning.is_empty(), "{change}: {warnings}");
        }
    });
}
