//! `nsscache-authkeys` ends, whatever hangs. A run that does not would hang its test.

use std::io::{self, Read, Write};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Stdio;

use rig::node::on_node;
use rig::{Run, Site, built};

use crate::faulty_file::{Fault, FaultyFile};

/// More keys than a pipe holds.
fn site() -> Site {
    Site::with(&[("sshkey", format!("ann:ssh-rsa {}\n", "A".repeat(500)).repeat(1_000))])
}

#[test]
fn a_reader_that_closes_early_is_no_failure() {
    let site = site();
    let mut child = site.authkeys(&["ann"]).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_reader_that_never_reads_times_out_even_if_the_parent_shuts_alarms_out() {
    let site = site();
    for alarms in ["--default-signal=ALRM", "--block-signal=ALRM", "--ignore-signal=ALRM"] {
        let (_never_read, output) = io::pipe().unwrap();
        let mut env = site.command("env");
        env.arg(alarms).arg(built::program("nsscache-authkeys"));
        let ran = env.args(["ann", "--timeout", "0.5"]).stdout(output).run();
        assert_eq!(ran.code, Some(1), "{alarms}");
        assert_eq!(ran.stderr, "nsscache-authkeys: printing the keys: timed out (--timeout 0.5)\n");
    }
}

#[test]
fn a_full_stderr_does_not_hold_up_the_exit() {
    let (_never_read, mut errors) = UnixStream::pair().unwrap();
    errors.set_nonblocking(true).unwrap();
    while errors.write(&[0; 4096]).is_ok() {}
    errors.set_nonblocking(false).unwrap();
    let ran = Site::empty()
        .authkeys(&["ann", "--timeout", "0.2"])
        .stderr(std::os::fd::OwnedFd::from(errors))
        .run();
    assert_eq!(ran.code, Some(1));
}

#[test]
#[ignore = "needs root"]
fn a_full_syslog_socket_does_not_stop_a_login() {
    on_node(|| {
        let _never_read = UnixDatagram::bind("/dev/log").unwrap();
        let filler = UnixDatagram::unbound().unwrap();
        filler.set_nonblocking(true).unwrap();
        while filler.send_to(b"x", "/dev/log").is_ok() {}
        assert_eq!(site().authkeys(&["ann"]).ok().lines().count(), 1_000);
    });
}

#[test]
#[ignore = "needs root"]
fn a_read_that_outlasts_sigkill_times_out_and_frees_the_pipes() {
    on_node(|| {
        let site = Site::empty();
        let file = FaultyFile::at(&site.text("sshkey"), Fault::NoReply);
        let ran = site.authkeys(&["ann"]).run();
        assert!(file.has_stuck_reader());
        assert_eq!((ran.code, &*ran.stdout), (Some(1), ""));
        assert_eq!(ran.stderr, "nsscache-authkeys: reading the cache: timed out (--timeout 2)\n");
    });
}
