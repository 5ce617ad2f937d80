//! A real 389 Directory Server on a node.

use std::path::PathBuf;
use std::{fs, iter};

use nix::sys::wait::{WaitStatus, wait};
use nix::unistd::Pid;

use crate::{Run, built, node, sh};

pub const SUFFIX: &str = "dc=example,dc=com";
const PASSWORD: &str = "password123";

/// A node has no network, so a test asks for this before it goes there.
pub fn packages() -> PathBuf {
    built::downloaded_with_dependencies("389-ds-base")
}

/// Serves `dscreate`'s sample tree on the usual port, as the instance `t`, until the node ends.
pub fn start() {
    node::tmpfs("/dev/shm", "mode=1777");
    let answers = format!(
        "[general]\nfull_machine_name = localhost\nstrict_host_checking = False\nselinux = False\nsystemd = False\n\
         [slapd]\ninstance_name = t\nroot_password = {PASSWORD}\nself_sign_cert = False\n\
         [backend-userroot]\nsuffix = {SUFFIX}\nsample_entries = yes\n"
    );
    fs::write("/tmp/ds.inf", answers).unwrap();
    let script = "exec >/tmp/ds.log 2>&1; mkdir -p /run/lock; rm -f /var/lib/man-db/auto-update
        command -v dscreate || dpkg --force-unsafe-io -i $packages/*.deb
        sed -i 's/^with_systemd.*/with_systemd = 0/' /usr/share/dirsrv/inf/defaults.inf
        dscreate from-file /tmp/ds.inf";
    let mut setup = sh(script);
    setup.env("packages", packages()).env("DEBIAN_FRONTEND", "noninteractive");
    let setup = Pid::from_raw(setup.spawn().unwrap().id().cast_signed());
    // It restarts the server, and waits until the node's first process has reaped the old one.
    let ended = iter::repeat_with(|| wait().unwrap()).find(|ended| ended.pid() == Some(setup));
    let log = fs::read_to_string("/tmp/ds.log").unwrap();
    assert_eq!(ended, Some(WaitStatus::Exited(setup, 0)), "{log}");
}

/// Applies LDIF, in which a record without a change type is added.
pub fn modify(ldif: &str) {
    sh("printf %s \"$ldif\" | ldapmodify -a -x -H ldap://127.0.0.1 -D 'cn=Directory Manager' -w $password")
        .envs([("ldif", ldif), ("password", PASSWORD)])
        .ok();
}

/// The server's own tool for accounts.
pub fn dsidm(arguments: &str) {
    sh(&format!("dsidm t -b {SUFFIX} {arguments}")).ok();
}
