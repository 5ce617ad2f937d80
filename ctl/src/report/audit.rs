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
