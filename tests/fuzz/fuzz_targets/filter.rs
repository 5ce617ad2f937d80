//! Any text gives an error or one well-formed element, and any value survives being escaped.
#![no_main]

use nsscache_sync::fuzzing::ber::{Elements, OCTETS, element, nest};
use nsscache_sync::fuzzing::filter::parse;

fn is_well_formed(elements: Elements<'_>) -> bool {
    let is_sound = |(tag, content)| tag & 0x20 == 0 || is_well_formed(Elements(content));
    elements.is_whole() && elements.into_iter().all(is_sound)
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok(filter) = parse(&String::from_utf8_lossy(bytes)) {
        assert!(Elements(&filter).count() == 1 && is_well_formed(Elements(&filter)));
    }
    let escaped: String = bytes.iter().map(|byte| format!("\\{byte:02x}")).collect();
    let equality = nest(0xa3, &[element(OCTETS, b"a"), element(OCTETS, bytes)]);
    assert_eq!(parse(&format!("(a={escaped})")).unwrap(), equality);
});
