//! Sending a line to syslog's `authpriv`. The key command has its own, which must not allocate.

#[cfg(test)]
mod tests;

use std::os::fd::AsRawFd;
use std::process;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, sockopt};
use nix::sys::time::{TimeVal, TimeValLike};

const AUTHPRIV: u8 = 10 << 3;

#[derive(Clone, Copy)]
pub enum Severity {
    Error = 3,
    Notice = 5,
    Info = 6,
}

pub struct Syslog {
    pub program: &'static str,
    /// Whether a line starts with the time in UTC. Otherwise the daemon adds the time.
    pub has_timestamp: bool,
    /// How long to wait for a daemon whose socket is full. `None` does not wait at all.
    pub timeout: Option<Duration>,
}

impl Syslog {
    /// The work matters more than its line, so a daemon that is missing or stuck loses the line.
    pub fn send(&self, severity: Severity, message: &str) {
        let _ = self.send_to("/dev/log", &self.line(severity, SystemTime::now(), message));
    }

    fn line(&self, severity: Severity, time: SystemTime, message: &str) -> String {
        let (priority, program) = (AUTHPRIV | severity as u8, self.program);
        let time = self.has_timestamp.then(|| timestamp(time)).flatten().unwrap_or_default();
        let message = message.replace(char::is_control, " ");
        format!("<{priority}>{time}{program}[{}]: {message}", process::id())
    }

    fn send_to(&self, path: &str, line: &str) -> nix::Result<usize> {
        let send = |kind, line: &str| {
            let mut flags = SockFlag::SOCK_CLOEXEC;
            flags.set(SockFlag::SOCK_NONBLOCK, self.timeout.is_none());
            let log = socket::socket(AddressFamily::Unix, kind, flags, None)?;
            if let Some(timeout) = self.timeout {
                let timeout = TimeVal::milliseconds(timeout.as_millis() as i64);
                socket::setsockopt(&log, sockopt::SendTimeout, &timeout)?;
            }
            socket::connect(log.as_raw_fd(), &UnixAddr::new(path)?)?;
            socket::send(log.as_raw_fd(), line.as_bytes(), MsgFlags::MSG_NOSIGNAL)
        };
        match send(SockType::Datagram, line) {
            // syslog-ng can listen on a stream, where a NUL ends each line.
            Err(Errno::EPROTOTYPE) => send(SockType::Stream, &format!("{line}\0")),
            sent => sent,
        }
    }
}

/// The time in the form `Jan 02 15:04:05`, followed by a space.
fn timestamp(time: SystemTime) -> Option<String> {
    let months = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec";
    let date = humantime::format_rfc3339_seconds(time.max(UNIX_EPOCH)).to_string();
    let month = months.split(' ').nth(date[5..7].parse::<usize>().ok()? - 1)?;
    Some(format!("{month} {} {} ", &date[8..10], &date[11..19]))
}
