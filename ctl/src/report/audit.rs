//! The audit trail: one line in syslog for each sync, publish, enable and disable.

use std::io::BufWriter;
use std::os::fd::AsRawFd;
use std::process;

use anyhow::Result;
use nix::errno::Errno;
use nix::sys::socket::{AddressFamily, SockFlag, SockType, UnixAddr, connect, socket};
use nix::unistd::getuid;
use syslog::{Facility, Formatter3164, Logger, LoggerBackend};

/// With its heading, a line stays within the 8 KiB at which daemons cut it.
const MAX_BYTES: usize = 7_800;

/// `changes` is empty if nothing has changed. A run can change something and then fail.
pub fn record<T>(verb: &str, changes: &[String], outcome: &Result<T>) {
    let failure = outcome.as_ref().err().map(|error| format!("failed: {error:#}"));
    let mut parts: Vec<_> = failure.iter().chain(changes).map(String::as_str).collect();
    parts.extend(changes.is_empty().then_some("nothing changed"));
    let line = format!("{verb} by uid {}: {}", getuid(), parts.join("; "));
    let fits = line.char_indices().take_while(|&(at, _)| at < MAX_BYTES);
    let line: String = fits.map(|(_, it)| if it.is_control() { ' ' } else { it }).collect();

    // The work matters more than its line, so a missing or full socket loses the line.
    let Ok(backend) = open() else { return };
    let (facility, process, pid) = (Facility::LOG_AUTHPRIV, "nsscachectl".into(), process::id());
    let mut log = Logger::new(backend, Formatter3164 { facility, hostname: None, process, pid });
    let _ = match (outcome, changes) {
        (Err(_), _) => log.err(line),
        (Ok(_), []) => log.info(line),
        (Ok(_), _) => log.notice(line),
    };
}

/// `syslog::unix` would wait for a daemon that is stuck.
fn open() -> nix::Result<LoggerBackend> {
    let connected = |kind| {
        let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
        let log = socket(AddressFamily::Unix, kind, flags, None)?;
        connect(log.as_raw_fd(), &UnixAddr::new("/dev/log")?).map(|()| log)
    };
    match connected(SockType::Datagram) {
        // syslog-ng can listen on a stream.
        Err(Errno::EPROTOTYPE) => {
            Ok(LoggerBackend::UnixStream(BufWriter::new(connected(SockType::Stream)?.into())))
        }
        log => Ok(LoggerBackend::Unix(log?.into())),
    }
}
