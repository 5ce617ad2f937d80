//! The guides of the manual, each run from its own page against real servers.

mod fleet;
mod from_libnss_cache;
mod from_sssd;
mod job_tickets;
mod kubernetes;
mod one_node;
mod sync;
mod when_somebody_leaves;
mod when_something_goes_wrong;
mod who_may_log_in;

use rig::slapd::{SYNCPROV, Slapd, TREE};
use rig::ssh::KeyPair;
use rig::{Run, sh};

use crate::sync::{lab, user};

/// A directory that announces its changes. It has jdoe, with this key and a home, and `others`.
fn start_directory(key: &KeyPair, others: &str) -> Slapd {
    let attributes = format!(
        "homeDirectory: /home/jdoe\nloginShell: /bin/sh\nuserPassword: {{crypt}}$6$s$hash\nsshPublicKey: {}\n",
        key.line()
    );
    let jdoe = user("uid=jdoe", "jdoe", 10_001, &attributes);
    sh("install -d -m 700 -o 10001 -g 10000 /home/jdoe").ok();
    let settings = format!("moduleload ppolicy\n{SYNCPROV}overlay ppolicy");
    Slapd::start(&format!("{TREE}{jdoe}{}{others}", lab(&["jdoe"])), &settings)
}

/// The change that locks jdoe in that directory.
fn locking_jdoe() -> String {
    crate::sync::replacing("uid=jdoe", "pwdAccountLockedTime", "000001010000Z")
}
