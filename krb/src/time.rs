//! Times in seconds since 1970, as tickets have them.

use std::time::{Duration, UNIX_EPOCH};

pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

pub fn date(time: u64) -> String {
    let time = Duration::from_secs(time.min(u32::MAX.into()));
    humantime::format_rfc3339_seconds(UNIX_EPOCH + time).to_string()
}
