//! What the verbs that run until they are stopped have in common.

use std::time::Duration;
use std::{process, thread};

use anyhow::{Result, ensure};
use nix::libc;
use nix::sys::signal::{SigSet, Signal};
use nsscache_generation::WRITING;

use crate::flags::parse_duration;
use crate::syncing::RUNNING;

pub fn parse_period(text: &str) -> Result<Duration> {
    let period = parse_duration(text)?;
    ensure!(
        !period.is_zero() && period.as_secs() <= u32::MAX.into(),
        "it has to be above 0, and below a century"
    );
    Ok(period)
}

/// A tenth either way keeps a fleet from asking in step.
pub fn jittered(period: Duration) -> Duration {
    period.mul_f64(0.9 + 0.2 * fastrand::f64())
}

/// As a container's first process, we would otherwise ignore these signals.
pub fn exit_on_signal() -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    thread::spawn(move || {
        if signals.wait().is_ok() {
            let _not_writing = WRITING.lock();
            // A loop that is told to stop has not been killed.
            let mut signs = RUNNING.lock();
            signs.iter_mut().flat_map(|signs| signs.drain(..)).for_each(|sign| sign.end(true));
            process::exit(0);
        }
    });
    Ok(())
}

/// glibc would otherwise keep freed texts in its heap, and a sidecar's memory would creep up.
#[allow(unsafe_code)]
pub fn return_freed_texts() {
    // SAFETY: the call only sets a number, under the allocator's own lock.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20) };
}
