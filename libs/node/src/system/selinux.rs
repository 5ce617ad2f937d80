//! SELinux's mode, and the labels of files.

use std::fs;
use std::path::Path;

/// `None` where SELinux is off.
pub fn is_enforcing() -> Option<bool> {
    fs::read("/sys/fs/selinux/enforce").ok().map(|mode| mode.starts_with(b"1"))
}

/// The `etc_t` of `system_u:object_r:etc_t:s0`.
pub fn type_of(path: &Path) -> Option<String> {
    let label = xattr::get_deref(path, "security.selinux").ok()??;
    String::from_utf8_lossy(&label).trim_end_matches('\0').split(':').nth(2).map(String::from)
}
