//! Printing that goes on when the reader has gone, so that `| head` cannot leave work half done.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nsscache_common::{Escaped, Map};
use nsscache_sync::Progress;
use serde::Serialize;

macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($argument)*);
    }};
}

macro_rules! warn_on_stderr {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = std::io::stderr().write_all((format!($($argument)*) + "\n").as_bytes());
    }};
}

pub(crate) use {say, warn_on_stderr as warn};

/// For work that has warnings and no count to show.
pub struct Warnings;

impl Progress for Warnings {
    fn fetched(&self, _: Map, _: usize) {}

    fn warn(&self, message: &str) {
        warn!("nsscachectl: warning: {message}");
    }
}

pub fn shown(path: &Path) -> String {
    Escaped::path(path).to_string()
}

pub fn say_json(value: &impl Serialize) -> Result<()> {
    say!("{}", serde_json::to_string_pretty(value)?);
    Ok(())
}

/// `1 error`, `2 errors`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A duration as an operator types it. A bare number is seconds.
pub fn parse_duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}
