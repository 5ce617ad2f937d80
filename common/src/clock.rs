//! Times in seconds since 1970, as state files, feeds and tickets have them.

use std::time::{SystemTime, UNIX_EPOCH};

/// The clocks of two machines may differ by this many seconds.
const SLACK: u64 = 60;

pub fn now() -> u64 {
    seconds(SystemTime::now())
}

pub fn is_in_the_future(time: u64) -> bool {
    time > now() + SLACK
}

/// A time far in the future is a wrong clock's, and must not hold up every publisher until then.
pub fn is_later(theirs: u64, ours: u64) -> bool {
    ours < theirs && !is_in_the_future(theirs)
}

pub(crate) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

/// The day of a time in seconds, counted as in shadow(5).
pub fn day_of(seconds: u64) -> i32 {
    (seconds / 86_400).try_into().unwrap_or(i32::MAX)
}
