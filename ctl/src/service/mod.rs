//! The loop of every verb that runs until it is stopped.

mod pause;
mod shutdown;
#[cfg(test)]
mod tests;

use std::thread;
use std::time::Instant;

use anyhow::Result;
use nix::libc;

use pause::BackOff;
pub use pause::{Pause, jittered};
pub use shutdown::{Shutdown, block_stop_signals};

/// Calls `round` until a signal ends the process, or until it returns an error. A service that
/// outlives its failures reports them itself.
pub fn run(mut round: impl FnMut() -> Result<Pause>) -> Result<bool> {
    let mut back_off = BackOff::default();
    loop {
        let start = Instant::now();
        let pause = round()?;
        thread::sleep(pause.length(start.elapsed(), &mut back_off));
    }
}

/// glibc would otherwise keep freed texts in its heap, and a sidecar's memory would creep up.
#[allow(unsafe_code)]
pub fn return_freed_texts() {
    // SAFETY: the call only sets a number, under the allocator's own lock.
    unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, 1 << 20) };
}
