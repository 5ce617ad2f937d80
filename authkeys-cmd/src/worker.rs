//! Touching the filesystem in a child process.
//!
//! A call into a dead NFS or FUSE mount ignores alarms, and may outlast even SIGKILL. A thread
//! stuck there would keep this process, and so sshd, waiting. A child can be left behind. This one
//! shares the parent's memory, as after `vfork`, because a `fork` costs more than all the rest.

#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};
use std::ptr;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::deadline::{Deadline, Failure};

const STACK_BYTES: usize = 1 << 20;

/// A whole number of pages on every architecture.
const GUARD_BYTES: usize = 64 << 10;

struct Job<'a, T> {
    work: &'a dyn Fn() -> T,
    outcome: Option<T>,
}

/// What `work` gives in time. Otherwise the process exits with the status that `give_up` gives.
///
/// # Safety
/// The process has one thread. `give_up` neither allocates nor frees, nor uses anything that
/// `work` changes: the child may have been stopped anywhere, or may still be running.
pub unsafe fn run<T>(
    deadline: &Deadline,
    work: &dyn Fn() -> T,
    give_up: impl FnOnce(Failure) -> c_int,
) -> T {
    let mut job = Job { work, outcome: None };
    // SAFETY: until the child has ended, this process only waits or gives up, and `job` stays put.
    let waited = match unsafe { start(&raw mut job) } {
        // Emulators such as qemu-user cannot share memory between processes.
        Err(Errno::EINVAL) => return work(),
        started => started.map_err(Failure::from).and_then(|child| wait(child, deadline)),
    };
    match waited.and_then(|()| job.outcome.take().ok_or(Failure::WorkerDied)) {
        Ok(outcome) => outcome,
        // SAFETY: ends the process without destructors or exit handlers, which could use the heap.
        Err(failure) => unsafe { libc::_exit(give_up(failure)) },
    }
}

/// # Safety
/// Until the child ends, it alone may use `job`, the heap and this thread's local storage.
unsafe fn start<T>(job: *mut Job<'_, T>) -> nix::Result<Pid> {
    extern "C" fn be_worker<T>(job: *mut c_void) -> c_int {
        // SAFETY: `job` is the child's by the promise to `start`, and so are its copies of the
        // descriptors. sshd reads until the last holder of our output has closed it.
        let job = unsafe {
            libc::close(libc::STDOUT_FILENO);
            libc::close(libc::STDERR_FILENO);
            &mut *job.cast::<Job<'_, T>>()
        };
        job.outcome = Some((job.work)());
        0
    }

    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_STACK;
    // SAFETY: the stack is a new mapping that is never unmapped, with a guard at its low end.
    unsafe {
        let stack = libc::mmap(
            ptr::null_mut(),
            STACK_BYTES,
            libc::PROT_READ | libc::PROT_WRITE,
            flags,
            -1,
            0,
        );
        Errno::result(stack)?;
        Errno::result(libc::mprotect(stack, GUARD_BYTES, libc::PROT_NONE))?;
        // With no exit signal, an inherited SIG_IGN for SIGCHLD cannot take the child from `wait`.
        let child =
            libc::clone(be_worker::<T>, stack.byte_add(STACK_BYTES), libc::CLONE_VM, job.cast());
        Errno::result(child).map(Pid::from_raw)
    }
}

/// The two share one errno, so this makes no call that fails before the alarm.
fn wait(child: Pid, deadline: &Deadline) -> Result<(), Failure> {
    loop {
        let failure = match waitpid(child, Some(WaitPidFlag::__WALL)) {
            Ok(WaitStatus::Exited(_, 0)) => return Ok(()),
            Ok(_) => return Err(Failure::WorkerDied),
            Err(_) => deadline.check().err(),
        };
        if let Some(failure) = failure {
            let _ = kill(child, Signal::SIGKILL);
            // It leads a group if it has started the site's own command.
            let _ = kill(Pid::from_raw(-child.as_raw()), Signal::SIGKILL);
            return Err(failure);
        }
    }
}
