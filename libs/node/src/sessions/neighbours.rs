//! The local accounts of the other containers in a pod, which a sidecar's own `/etc/passwd` lacks.

use std::collections::BTreeMap;
use std::path::Path;

use nsscache_common::access::Local;

use super::process::Processes;
use crate::fs::read_plain;

const MAX_BYTES: u64 = 64 << 20;

/// Only root's processes count, so that no user can show us a file of her own.
pub fn have_local_account(all: &Processes, uid: u32) -> bool {
    let of_root = all.values().filter(|it| it.uid == 0 && it.container.is_none());
    let one_of_each = BTreeMap::from_iter(of_root.map(|it| (it.first_mount, it.pid)));
    one_of_each.values().any(|pid| {
        let passwd = read_plain(Path::new(&format!("/proc/{pid}/root/etc/passwd")), MAX_BYTES);
        passwd.is_some_and(|(text, owner)| owner == 0 && Local::parse(&text, b"").has_uid(uid))
    })
}
