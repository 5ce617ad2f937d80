//! Any bytes have a normal form, and no value can pass for more of a DN than itself.
#![no_main]

use nsscache_sync::fuzzing::dn::{is_named_by, normal};

libfuzzer_sys::fuzz_target!(|value: &[u8]| {
    is_named_by(&normal(value), value);

    let by_hex: String = value.iter().map(|byte| format!("\\{byte:02x}")).collect();
    let escape = |&byte| b",+\\".contains(&byte).then_some(b'\\').into_iter().chain([byte]);
    let by_sign: Vec<_> = value.iter().flat_map(escape).collect();
    let origin = normal(&[b"cn=", &by_sign[..], b",dc=a"].concat());
    assert_eq!(origin, normal(format!("CN = {by_hex}, DC=A").as_bytes()));
    assert!(is_named_by(&origin, value) && origin.ends_with(b",dc=a"));
});
