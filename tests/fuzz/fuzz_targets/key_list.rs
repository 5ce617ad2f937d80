//! Any value gives single lines or nothing, and keys survive being written as a list again.
#![no_main]

use nsscache_common::key_line::KeyLine;
use nsscache_common::key_list;

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    let Ok(keys) = key_list::parse(value) else { return };
    for key in &keys {
        assert!(!key.is_empty() && !key.contains(&b'\n') && !key.contains(&0));
        if let Some(parts) = KeyLine::parse(key) {
            assert!(key.starts_with(parts.options) && key.ends_with(parts.comment));
            assert!(!parts.is_cert_authority() || !parts.options.is_empty());
        }
    }
    let quoted: Vec<_> = keys.iter().map(|key| format!("b'{}'", key.escape_ascii())).collect();
    assert_eq!(key_list::parse(format!("[{}]", quoted.join(", ")).as_bytes()), Ok(keys));
});
