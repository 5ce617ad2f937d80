//! The name of every state file. Each is part of the stored format.

use std::path::{Path, PathBuf};

use nsscache_common::Map;

/// What `enable` has done to this machine.
pub const ENABLED: &str = "/var/lib/nsscache/enabled.json";

pub fn ledger_file(folder: &Path) -> PathBuf {
    folder.join(".nsscache-ledger")
}

/// `kind` is `update` or `modify`.
pub fn timestamp_file(folder: &Path, map: Map, kind: &str) -> PathBuf {
    folder.join(format!("timestamp-{}-{kind}", map.name()))
}

/// Whether the file only remembers what was done, so that its lines mean nothing to an operator.
pub fn is_state_file(path: &str) -> bool {
    path == ENABLED
        || path.ends_with("/.nsscache-policy")
        || path.starts_with("/etc/.nsscache-sub")
        || path.ends_with("/.nsscache-manifest")
}
