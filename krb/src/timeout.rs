//! Limits on waiting for a thread, a program or a connection.

use std::io::{self, ErrorKind, Read, Write};
use std::net::TcpStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use nsscache_common::Escaped;

/// Neither Kerberos nor the resolver takes a deadline, so `work` is left behind if it is late.
pub fn within<T: Send + 'static>(
    limit: Duration,
    work: impl FnOnce() -> T + Send + 'static,
) -> Option<T> {
    let (sender, outcome) = mpsc::channel();
    thread::Builder::new().spawn(move || drop(sender.send(work()))).ok()?;
    outcome.recv_timeout(limit).ok()
}

/// Returns what a program prints. It is an error if it fails, or is late and gets killed.
pub fn output_within(limit: Duration, command: &mut Command) -> Result<String> {
    let name = Escaped(command.get_program().as_encoded_bytes()).to_string();
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
    let child = command.spawn().with_context(|| format!("running {name}"))?;
    let group = Pid::from_raw(child.id().cast_signed());
    let Some(output) = within(limit, || child.wait_with_output()) else {
        let _ = killpg(group, Signal::SIGKILL);
        bail!("{name} gave no answer in {} s", limit.as_secs());
    };
    let output = output?;
    let stderr = String::from_utf8_lossy(output.stderr.trim_ascii());
    let stderr: String = stderr.replace(char::is_control, " ").chars().take(500).collect();
    ensure!(output.status.success(), "{name} failed: {stderr}");
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// A connection with one deadline for everything, so that a trickle of bytes cannot hold it.
pub struct TimedStream {
    pub stream: TcpStream,
    pub deadline: Instant,
}

impl TimedStream {
    fn before_deadline(
        &mut self,
        io: impl FnOnce(&TcpStream) -> io::Result<usize>,
    ) -> io::Result<usize> {
        let late = || io::Error::new(ErrorKind::TimedOut, "timed out");
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(late());
        }
        self.stream.set_read_timeout(Some(left))?;
        self.stream.set_write_timeout(Some(left))?;
        io(&self.stream).map_err(|it| if it.kind() == ErrorKind::WouldBlock { late() } else { it })
    }
}

impl Read for TimedStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.before_deadline(|mut stream| stream.read(buffer))? {
            0 => Err(io::Error::new(ErrorKind::UnexpectedEof, "the connection was closed")),
            length => Ok(length),
        }
    }
}

impl Write for TimedStream {
    fn write(&mut self, buffer: &[u8]) -> io::Result<usize> {
        self.before_deadline(|mut stream| stream.write(buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
