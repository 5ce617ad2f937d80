//! The login programs of newer distributions: OpenSSH 10.5, and sudo-rs in the place of sudo.

use std::path::PathBuf;

use crate::{Run, built, node, sh};

/// sshd has its paths compiled in.
const OPENSSH_PREFIX: &str = "/run/openssh";

/// A node has no network, so this comes before it.
pub(crate) fn fetch() -> [PathBuf; 2] {
    let openssh = format!("--relocate-prefix {OPENSSH_PREFIX} openssh=10.5");
    [built::conda_packages("openssh", &openssh), built::crates_program("sudo-rs", "0.2.14")]
}

/// Puts them in the place of this node's own. This sshd is built without PAM.
pub(crate) fn install() {
    assert!(node::is_inside());
    let [openssh, sudo] = fetch();
    sh("mkdir -p $prefix /var/empty; ln -s $openssh/bin $openssh/libexec $prefix
        ln -s /etc/ssh $prefix/etc; ln -sf $prefix/bin/sshd /usr/sbin/sshd
        install -m 4755 $sudo/bin/sudo /usr/bin; install $sudo/bin/visudo /usr/sbin
        sshd -V 2>&1 | grep OpenSSH_10.5; sudo --version 2>&1 | grep sudo-rs")
    .env("prefix", OPENSSH_PREFIX)
    .envs([("openssh", openssh), ("sudo", sudo)])
    .ok();
}
