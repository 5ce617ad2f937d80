//! Whether a name means anybody here.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use nsscache_common::{Key, Map, Places, Store};

use super::programs::{command, output_of};

/// In the cache, even before glibc asks that, or in any other service.
pub fn exists(map: Map, name: &[u8], places: Places<'_>) -> bool {
    let is_named = |line: &[u8]| map.matches(line, Key::Name(name)).then_some(());
    Store::new(map).first(places, Key::Name(name), &is_named) == Ok(Some(()))
        || output_of(command("getent").args([map.name(), "--"]).arg(OsStr::from_bytes(name)))
            .is_ok()
}
