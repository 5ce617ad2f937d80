//! The keeper's audit trail, and a node's complaints.

use std::io::{self, Write};
use std::os::unix::net::UnixDatagram;
use std::time::Duration;
use std::{env, process};

use crate::time::{date, now};

/// `authpriv.notice`, beside the audit lines of `nsscachectl`.
const PRIORITY: u8 = 10 * 8 + 5;

const MAX_CHARS: usize = 1_500;

/// Text from elsewhere can neither end the line nor act on a terminal.
pub fn one_line(text: &str) -> String {
    text.chars().take(MAX_CHARS).map(|it| if it.is_control() { ' ' } else { it }).collect()
}

/// Under systemd, stderr already leads to syslog.
pub fn audit(line: &str) {
    let stamp = if env::var_os("JOURNAL_STREAM").is_some() {
        String::new()
    } else {
        syslog(line);
        date(now()) + " "
    };
    let _ = io::stderr().write_all(format!("{stamp}{}\n", one_line(line)).as_bytes());
}

/// A daemon that is missing or stuck loses the line, and does not stop the work.
pub fn syslog(line: &str) {
    let line = format!("<{PRIORITY}>nsscache-krb[{}]: {}", process::id(), one_line(line));
    let _ = UnixDatagram::unbound().and_then(|socket| {
        socket.set_write_timeout(Some(Duration::from_millis(100)))?;
        socket.send_to(line.as_bytes(), "/dev/log")
    });
}
