//! Touching the filesystem in a child process.
//!
//! A call into a dead NFS or FUSE mount ignores alarms, and may outlast even SIGKILL. A thread
//! stuck there would keep this process, and so sshd, waiting. A child can be left behind.

use std::fs::File;
use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::waitpid;
use nix::unistd::{ForkResult, fork, pipe};

use crate::deadline::{Deadline, Failure};
use crate::gather::Report;

/// Ends each part of a report. Keys and messages never hold it.
const END: u8 = 0;

#[allow(unsafe_code)]
pub fn run(deadline: &Deadline, work: impl FnOnce() -> Report) -> Result<Report, Failure> {
    let (from_worker, to_parent) = pipe()?;
    // SAFETY: this program has one thread, so the child may do all that the parent could.
    let ForkResult::Parent { child } = (unsafe { fork() })? else {
        drop(from_worker);
        be_worker(to_parent, work);
    };
    drop(to_parent);
    let received = deadline.read_all(from_worker).inspect_err(|_| {
        let _ = kill(child, Signal::SIGKILL);
    })?;
    // The pipe has closed, so the child is ending. A container's first process may never reap it.
    let _ = waitpid(child, None);
    decode(&received).ok_or(Failure::WorkerDied)
}

#[allow(unsafe_code)]
fn be_worker(to_parent: OwnedFd, work: impl FnOnce() -> Report) -> ! {
    // sshd reads until the last holder of our output has closed it.
    for output in [libc::STDOUT_FILENO, libc::STDERR_FILENO] {
        if output != to_parent.as_raw_fd() {
            // SAFETY: nothing in the child owns or uses this descriptor.
            unsafe { libc::close(output) };
        }
    }
    let mut to_parent = File::from(to_parent);
    let _ = to_parent.write_all(&encode(&work()));
    drop(to_parent);
    // SAFETY: ends the child without running exit handlers that belong to the parent.
    unsafe { libc::_exit(0) }
}

fn encode(report: &Report) -> Vec<u8> {
    let failed: &[u8] = if report.failed { b"failed" } else { b"" };
    [failed, report.via.as_bytes(), report.problem.as_bytes(), &report.keys, b""].join(&END)
}

/// Gives nothing for a report that is cut short.
fn decode(bytes: &[u8]) -> Option<Report> {
    let [failed, via, problem, keys, b""] =
        bytes.split(|&byte| byte == END).collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let text = |bytes: &[u8]| String::from_utf8(bytes.to_vec()).ok();
    Some(Report {
        failed: !failed.is_empty(),
        via: text(via)?,
        problem: text(problem)?,
        keys: keys.to_vec(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_report_is_taken() {
        let report = Report {
            keys: b"k1\nk2\n".to_vec(),
            via: "scan".into(),
            ..Report::failed("why".into())
        };
        let bytes = encode(&report);
        assert_eq!(decode(&bytes), Some(report));
        for end in 0..bytes.len() {
            assert_eq!(decode(&bytes[..end]), None, "cut at {end}");
        }
    }
}
