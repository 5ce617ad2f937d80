//! Root's side: one request, from a caller whom the kernel names.

use std::io::{Write, stdin};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::sys::socket::{getsockopt, sockopt};
use nsscache_node::system::syslog::Severity;
use nsscache_node::system::timeout::within;

use crate::check::check;
use crate::request::{ADMITTED, DEADLINE, Request, log, read_all};

pub fn run() -> Result<()> {
    let mut stream = UnixStream::from(stdin().as_fd().try_clone_to_owned()?);
    let caller = getsockopt(&stream, sockopt::PeerCredentials).context("standard input")?.uid();
    let input = stream.try_clone()?;
    input.set_read_timeout(Some(Duration::from_secs(1)))?;
    let outcome = within(DEADLINE, move || check(&Request::decode(&read_all(input)?)?, caller));
    let late = || Err(anyhow!("the directory gave no answer in {} s", DEADLINE.as_secs()));
    let answer = match outcome.unwrap_or_else(late) {
        Ok(who) => {
            log(Severity::Info, &format!("admitted: {who}"));
            ADMITTED.into()
        }
        Err(error) => {
            log(Severity::Notice, &format!("refused: {error:#}"));
            format!("refused: {error:#}\n")
        }
    };
    // A caller who has gone is no failure of the unit.
    let _ = stream.write_all(answer.as_bytes());
    Ok(())
}
