//! What the verbs that run until they are stopped have in common.

mod shutdown;

use std::time::Duration;

use anyhow::{Result, ensure};
use nix::libc;

use crate::flags::parse_duration;

pub use shutdown::Shutdown;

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

/// glibc would otherwise keep freed texts in its heap, and a sidecar's memory would creep up.
#[allow(unsafe_code)]
pub fn return_freed_texts() {
    // SAFETY: the call only sets a number, under the allocator's own lock.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20) };
}
