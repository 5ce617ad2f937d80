//! The audit trail: one line in syslog for each sync, publish, enable and disable.

use anyhow::Error;
use nix::unistd::getuid;
use nsscache_node::system::syslog::{Severity, Syslog};

use super::output::say;

const SYSLOG: Syslog = Syslog { program: "nsscachectl", has_timestamp: true, timeout: None };

/// With its heading, a line stays within the 8 KiB at which daemons cut it.
const MAX_BYTES: usize = 7_800;

/// `changes` is empty if nothing has changed. A run can change something and then fail.
pub fn record(verb: &str, changes: &[String], failure: Option<&Error>) {
    let failure = failure.map(|error| format!("failed: {error:#}"));
    let mut parts: Vec<_> = failure.iter().chain(changes).map(String::as_str).collect();
    parts.extend(changes.is_empty().then_some("nothing changed"));
    let line = format!("{verb} by uid {}: {}", getuid(), parts.join("; "));
    let severity = match (failure, changes) {
        (Some(_), _) => Severity::Error,
        (None, []) => Severity::Info,
        (None, _) => Severity::Notice,
    };
    let end = (MAX_BYTES..line.len()).find(|&at| line.is_char_boundary(at));
    SYSLOG.send(severity, &line[..end.unwrap_or(line.len())]);
}

/// Prints one change, and puts it in the audit trail.
pub fn announce(verb: &str, change: String) {
    say!("{change}");
    record(verb, &[change], None);
}

/// Names every one of them, on as many lines as that takes.
pub fn record_taken_off(verb: &str, users: &[Vec<u8>]) {
    let mut names = users.iter().map(|it| nsscache_common::Escaped(it).to_string()).peekable();
    while let Some(first) = names.next() {
        let mut line = format!("taken off: {first}");
        while let Some(name) = names.next_if(|it| line.len() + it.len() < MAX_BYTES / 2) {
            line += &format!(", {name}");
        }
        record(verb, &[line], None);
    }
}
