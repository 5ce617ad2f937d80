//! The keeper's audit trail, and the errors that a node logs.

use std::env;
use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use nsscache_common::clock::now;
use nsscache_node::system::syslog::{Severity, Syslog};

/// The nodes of a wide job all ask at once, so a short wait keeps their lines from being lost.
const TIMEOUT: Option<Duration> = Some(Duration::from_millis(100));
const SYSLOG: Syslog = Syslog { program: "nsscache-krb", has_timestamp: false, timeout: TIMEOUT };

const MAX_CHARS: usize = 1_500;

/// Shortens text from elsewhere, and keeps it from ending the line or acting on a terminal.
pub fn one_line(text: &str) -> String {
    text.chars().take(MAX_CHARS).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

pub fn date(seconds: u64) -> String {
    let time = Duration::from_secs(seconds.min(u32::MAX.into()));
    humantime::format_rfc3339_seconds(UNIX_EPOCH + time).to_string()
}

/// Writes the line to stderr, and to syslog unless systemd already sends stderr there.
pub fn audit(line: &str) {
    let stamp = if env::var_os("JOURNAL_STREAM").is_some() {
        String::new()
    } else {
        syslog(line);
        date(now()) + " "
    };
    let _ = io::stderr().write_all(format!("{stamp}{}\n", one_line(line)).as_bytes());
}

pub fn syslog(line: &str) {
    SYSLOG.send(Severity::Notice, &one_line(line));
}
