//! Any JSON gives users and groups, and every member that a group lists is accounted for.
#![no_main]

use std::sync::LazyLock;

use nsscache_sync::config::Config;
use nsscache_sync::fuzzing::scim_members;

static CONFIGS: LazyLock<[Config; 2]> = LazyLock::new(|| {
    ["", "scim_path_username = members/display"].map(|more| {
        let text = format!("[DEFAULT]\nscim_path_uid = p/uid\nscim_path_gid = gid\n{more}");
        Config::parse(&text, String::new()).unwrap()
    })
});

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    for (listed, resolved) in CONFIGS.iter().flat_map(|config| scim_members(config, json)) {
        assert_eq!(listed, resolved);
    }
});
