//! Limits on waiting for a thread or a program.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use nsscache_common::Escaped;

/// For `work` that takes no deadline. It is left behind if it is late.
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
    let complaint = if output.stderr.is_empty() { &output.stdout } else { &output.stderr };
    let complaint = String::from_utf8_lossy(complaint.trim_ascii());
    let complaint = complaint.chars().take(500).map(|it| if it.is_control() { ' ' } else { it });
    ensure!(output.status.success(), "{name} failed: {}", String::from_iter(complaint));
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
