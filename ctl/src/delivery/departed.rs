//! The deleted users whom the directory's groups still list, one a line.

use nsscache_sync::maps::Names;

/// Beside the maps.
pub const FILE: &str = ".nsscache-departed";

pub fn parse(list: &[u8]) -> Names {
    list.split(|&byte| byte == b'\n').filter(|name| !name.is_empty()).map(Vec::from).collect()
}

pub fn join(names: &Names) -> Vec<u8> {
    names.iter().flat_map(|name| name.iter().copied().chain([b'\n'])).collect()
}
