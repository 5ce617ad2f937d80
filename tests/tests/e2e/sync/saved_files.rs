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

#[test]
#[ignore = "needs root"]
fn files_are_read_as_editors_save_them_and_a_warning_stops_no_run() {
    on_node(|| {
        node::install();
        let slapd = Slapd::start(&small_directory(), "");
        let bind = format!("ldap_bind_dn = {ADMIN}\nldap_bind_password_file = {SECRET}\n");
        let config = Slapd::config(&slapd.uri) + &bind + "ldap_scop = sub\n";
        fs::write("/etc/nsscache.conf", format!("\u{feff}{}", config.replace('\n', "\r\n")))
            .unwrap();
        save_secret(format!("\u{feff}{PASSWORD}\r\n"));
        sh(&format!("chmod 644 {SECRET}")).ok();
        let warnings = sync();
        assert!(warnings.contains("every user can read it"), "{warnings}");
        assert!(warnings.contains("did you mean ldap_scope?"), "{warnings}");
        assert!(text("passwd").starts_with("u0:"));
        save_secret(b"\xff\xfe0\x000\x007\x00");
        assert_fails_unchanged("save it as UTF-8");

        let url = scim::mock_users(|_, from, _| scim::ok(scim::page(&scim::users(0..1), from, 1)));
        scim::use_server(&url, "maps = passwd");
        fs::remove_dir_all("/etc/nsscache").unwrap();
        save_secret("\u{feff}t0ken \r\n");
        assert_eq!(sync(), "");
        assert!(text("passwd").starts_with("u0:"));
    });
}
