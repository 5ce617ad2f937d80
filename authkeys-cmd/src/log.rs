//! Saying how a run went, on stderr and to syslog. Nothing here allocates, so that it works after
//! the worker was given up.

use std::fmt::Arguments;
use std::io::{Write, stderr};
use std::os::fd::AsRawFd;
use std::process;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, connect, send, socket,
};

use crate::deadline::Deadline;

/// A longer line is cut, as syslog daemons would cut it.
const LINE_BYTES: usize = 2048;

#[derive(Clone, Copy, PartialEq)]
pub enum Severity {
    Error = libc::LOG_ERR as isize,
    Warning = libc::LOG_WARNING as isize,
    Info = libc::LOG_INFO as isize,
}

pub fn to_stderr(problem: Arguments<'_>, deadline: &Deadline) {
    let mut buffer = [0; LINE_BYTES];
    let line = ended_by(b'\n', format_args!("nsscache-authkeys: {problem}"), &mut buffer);
    // There is nowhere left to report a failure of this.
    let _ = deadline.write_all(stderr(), line);
}

/// libc's `syslog` blocks while the daemon is stuck, and a login matters more than its log line.
/// So a missing or full socket loses the line. The daemon adds the time.
pub fn to_syslog(severity: Severity, message: Arguments<'_>) {
    let (priority, pid) = (libc::LOG_AUTHPRIV | severity as i32, process::id());
    let mut buffer = [0; LINE_BYTES];
    let line =
        ended_by(0, format_args!("<{priority}>nsscache-authkeys[{pid}]: {message}"), &mut buffer);
    if send_over(SockType::Datagram, &line[..line.len() - 1]) == Err(Errno::EPROTOTYPE) {
        // syslog-ng can listen on a stream, where a NUL ends each line.
        let _ = send_over(SockType::Stream, line);
    }
}

fn ended_by<'a>(end: u8, text: Arguments<'_>, buffer: &'a mut [u8; LINE_BYTES]) -> &'a [u8] {
    let mut unused = &mut buffer[..LINE_BYTES - 1];
    let _ = unused.write_fmt(text);
    let length = LINE_BYTES - 1 - unused.len();
    buffer[length] = end;
    &buffer[..=length]
}

fn send_over(kind: SockType, line: &[u8]) -> nix::Result<usize> {
    let log = socket(AddressFamily::Unix, kind, SockFlag::SOCK_NONBLOCK, None)?;
    connect(log.as_raw_fd(), &UnixAddr::new("/dev/log")?)?;
    send(log.as_raw_fd(), line, MsgFlags::empty())
}
