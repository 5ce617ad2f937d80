//! Any reply gives an entry or none, and what is read survives being written again.
#![no_main]

use nsscache_sync::fuzzing::ber::{Elements, INTEGER, element, number, to_number};
use nsscache_sync::fuzzing::entry::{Entry, range_of};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let written: Vec<_> =
        Elements(bytes).flat_map(|(tag, content)| element(tag, content)).collect();
    assert!(Elements(&written).eq(Elements(bytes)) && written.len() <= bytes.len());
    if let Some(value) = to_number(bytes).and_then(|value| u32::try_from(value).ok()) {
        assert_eq!(
            Elements(&number(INTEGER, value)).content().and_then(to_number),
            Some(value.into())
        );
    }
    let Some(entry) = Entry::decode(bytes) else { return };
    for &(name, values) in &entry.attributes {
        assert!(range_of(name).is_none_or(|(plain, ..)| name.starts_with(plain.as_bytes())));
        if let Ok(name) = str::from_utf8(name) {
            assert!(Elements(values).all(|(_, value)| entry.all(name).any(|it| it == value)));
        }
    }
});
