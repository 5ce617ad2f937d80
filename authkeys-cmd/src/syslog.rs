//! One line to the local syslog socket, without ever waiting for it. libc's `syslog` blocks
//! while the daemon is stuck, and a login matters more than its log line.

use std::os::fd::AsRawFd;
use std::process;

use nix::errno::Errno;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, connect, send as send_bytes, socket,
};

#[derive(Clone, Copy)]
pub enum Severity {
    Error = libc::LOG_ERR as isize,
    Warning = libc::LOG_WARNING as isize,
    Info = libc::LOG_INFO as isize,
}

/// The daemon adds the time. A missing or full socket loses the line, and is no error.
pub fn send(severity: Severity, message: &str) {
    let priority = libc::LOG_AUTHPRIV | severity as i32;
    let line = format!("<{priority}>nsscache-authkeys[{}]: {message}", process::id());
    if send_over(SockType::Datagram, &line) == Err(Errno::EPROTOTYPE) {
        // syslog-ng can listen on a stream, where a NUL ends each line.
        let _ = send_over(SockType::Stream, &format!("{line}\0"));
    }
}

fn send_over(kind: SockType, line: &str) -> nix::Result<usize> {
    let log = socket(AddressFamily::Unix, kind, SockFlag::SOCK_NONBLOCK, None)?;
    connect(log.as_raw_fd(), &UnixAddr::new("/dev/log")?)?;
    send_bytes(log.as_raw_fd(), line.as_bytes(), MsgFlags::empty())
}
