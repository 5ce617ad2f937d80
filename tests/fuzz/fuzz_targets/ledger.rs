//! Any text gives a ledger or an error, and a ledger survives being written again.
#![no_main]

use nsscache_sync::fuzzing::ledger_text;
use nsscache_sync::ledger::Ledger;

libfuzzer_sys::fuzz_target!(|lines: &[u8]| {
    let _ = Ledger::parse(lines);
    let Ok(ledger) = Ledger::parse(&[b"nsscache-ledger 1\n", lines].concat()) else { return };
    let text = ledger_text(&ledger);
    assert_eq!(ledger_text(&Ledger::parse(&text).unwrap()), text);
});
