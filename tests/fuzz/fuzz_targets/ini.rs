//! Any text gives a configuration or an error, and reads the same as Windows would save it.
#![no_main]

use nsscache_common::Map;
use nsscache_sync::config::Config;

fn read(text: &str) -> Result<String, String> {
    let config = Config::parse(text, "conf".into()).map_err(|error| format!("{error:#}"))?;
    let values = Map::ALL.map(|map| {
        let settings = config.settings(map);
        (settings.list("a"), settings.seconds("a").ok(), settings.path().ok())
    });
    let general = (config.maps(&[]).ok(), config.time_limit().ok(), &config.warnings);
    Ok(format!("{values:?} {general:?}"))
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    let text = format!("[DEFAULT]\n{text}");
    assert_eq!(read(&text), read(&format!("\u{feff}{}", text.replace('\n', "\r\n"))));
});
