//! Waiting and writing that give up at the deadline.

use std::ffi::c_int;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};
use std::{fmt, ptr, thread};

use nix::errno::Errno;
use nix::sys::signal::{
    SaFlags, SigAction, SigHandler, SigSet, SigmaskHow, Signal, sigaction, sigprocmask,
};
use nix::unistd;

/// After the deadline the alarm repeats, so that a call which starts just after one is cut too.
const ALARM_INTERVAL: Duration = Duration::from_millis(10);

#[derive(PartialEq)]
pub enum Failure {
    TimedOut(Duration),
    WorkerDied,
    System(Errno),
}

impl From<Errno> for Failure {
    fn from(errno: Errno) -> Self {
        Self::System(errno)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            // The code that prints a float would add 17 KB to the program.
            Self::TimedOut(timeout) => {
                let (seconds, nanos) = (timeout.as_secs(), timeout.subsec_nanos());
                write!(f, "timed out (--timeout {seconds}")?;
                if let Some(zeros) = (0..9).rfind(|&n| nanos > 0 && nanos % 10_u32.pow(n) == 0) {
                    write!(f, ".{:01$}", nanos / 10_u32.pow(zeros), 9 - zeros as usize)?;
                }
                f.write_str(")")
            }
            Self::WorkerDied => f.write_str("the reading process died"),
            Self::System(errno) => f.write_str(errno.desc()),
        }
    }
}

pub struct Deadline {
    start: Instant,
    timeout: Duration,
}

impl Deadline {
    /// From `timeout` on, an alarm interrupts whatever call this process waits in. A closed pipe
    /// gives an error instead of a signal.
    #[allow(unsafe_code)]
    pub fn start(timeout: Duration) -> Self {
        extern "C" fn only_interrupt(_: c_int) {}
        let action = |handler| SigAction::new(handler, SaFlags::empty(), SigSet::empty());
        let timeval = |span: Duration| libc::timeval {
            tv_sec: span.as_secs().min(i32::MAX as u64) as _,
            tv_usec: span.subsec_micros() as _,
        };
        let timer = libc::itimerval {
            // A value of zero would switch the timer off.
            it_value: timeval(timeout.max(Duration::from_micros(1))),
            it_interval: timeval(ALARM_INTERVAL),
        };
        let start = Instant::now();
        // SAFETY: the handler does nothing, and the timer is a live value. None of these calls
        // can fail with valid arguments.
        unsafe {
            let _ = sigaction(Signal::SIGPIPE, &action(SigHandler::SigIgn));
            let _ = sigaction(Signal::SIGALRM, &action(SigHandler::Handler(only_interrupt)));
            // Before glibc 2.32, `pthread_sigmask` would take another library.
            let _ = sigprocmask(SigmaskHow::SIG_UNBLOCK, Some(&Signal::SIGALRM.into()), None);
            libc::setitimer(libc::ITIMER_REAL, &timer, ptr::null_mut());
        }
        Self { start, timeout }
    }

    pub fn elapsed(&self) -> Duration {
        self.start.elapsed()
    }

    /// Writes `bytes`, and leaves in it what was not written. It tries once even past the deadline.
    pub fn write(&self, output: impl AsFd, bytes: &mut &[u8]) -> Result<(), Failure> {
        while !bytes.is_empty() {
            match unistd::write(&output, bytes) {
                Ok(count) => *bytes = &bytes[count..],
                Err(Errno::EINTR) => {}
                Err(Errno::EAGAIN) => thread::sleep(Duration::from_millis(1)),
                Err(errno) => return Err(errno.into()),
            }
            if !bytes.is_empty() {
                self.check()?;
            }
        }
        Ok(())
    }

    pub fn write_all(&self, output: impl AsFd, mut bytes: &[u8]) -> Result<(), Failure> {
        self.write(output, &mut bytes)
    }

    pub fn check(&self) -> Result<(), Failure> {
        if self.elapsed() < self.timeout { Ok(()) } else { Err(Failure::TimedOut(self.timeout)) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_told_as_it_was_typed() {
        for typed in ["2", "10", "0.5", "0.05", "1.25", "0.000000001"] {
            let failure = Failure::TimedOut(Duration::from_secs_f64(typed.parse().unwrap()));
            assert_eq!(failure.to_string(), format!("timed out (--timeout {typed})"));
        }
    }
}
