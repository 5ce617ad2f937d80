use std::io::Read;
use std::os::unix::net::{UnixDatagram, UnixListener};

use super::*;

const AT_ONCE: Syslog = Syslog { program: "a", has_timestamp: true, timeout: None };
const WAITING: Syslog =
    Syslog { program: "b", has_timestamp: false, timeout: Some(Duration::from_millis(10)) };

#[test]
fn a_line_has_its_priority_time_and_sender_and_no_control_character() {
    let pid = process::id();
    for (log, severity, time, start) in [
        (AT_ONCE, Severity::Error, "2026-01-02T15:04:05Z", "<83>Jan 02 15:04:05 a"),
        (AT_ONCE, Severity::Info, "2026-12-31T00:00:00Z", "<86>Dec 31 00:00:00 a"),
        (WAITING, Severity::Notice, "2026-12-31T00:00:00Z", "<85>b"),
    ] {
        let line = log.line(severity, humantime::parse_rfc3339(time).unwrap(), "x\ny\0z");
        assert_eq!(line, format!("{start}[{pid}]: x y z"));
    }
}

#[test]
fn a_datagram_arrives_and_a_stuck_daemon_holds_nothing_up() {
    for log in [AT_ONCE, WAITING] {
        let folder = tempfile::tempdir().unwrap();
        let path = format!("{}/log", folder.path().display());
        assert_eq!(log.send_to(&path, "line"), Err(Errno::ENOENT));
        let (daemon, mut received) = (UnixDatagram::bind(&path).unwrap(), [0; 16]);
        let failure = (0..).find_map(|_: u32| log.send_to(&path, "line").err());
        assert_eq!(failure, Some(Errno::EAGAIN));
        let length = daemon.recv(&mut received).unwrap();
        assert_eq!(&received[..length], b"line");
    }
}

#[test]
fn a_stream_gets_a_nul_after_the_line_and_a_full_queue_holds_nothing_up() {
    for log in [AT_ONCE, WAITING] {
        let folder = tempfile::tempdir().unwrap();
        let path = format!("{}/log", folder.path().display());
        let (daemon, mut received) = (UnixListener::bind(&path).unwrap(), String::new());
        socket::listen(&daemon, socket::Backlog::new(0).unwrap()).unwrap();
        log.send_to(&path, "line").unwrap();
        assert_eq!(log.send_to(&path, "line"), Err(Errno::EAGAIN));
        daemon.accept().unwrap().0.read_to_string(&mut received).unwrap();
        assert_eq!(received, "line\0");
    }
}
