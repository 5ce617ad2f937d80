//! Any download gives entries or an error, and no line gives more than one entry.
#![no_main]

use nsscache_common::Map;
use nsscache_sync::fuzzing::downloaded_entries;

libfuzzer_sys::fuzz_target!(|content: &[u8]| {
    let lines = content.split(|&byte| byte == b'\n').count();
    for map in Map::ALL {
        assert!(downloaded_entries(map, content) <= lines);
    }
});
