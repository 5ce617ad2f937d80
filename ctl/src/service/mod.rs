//! The loop of every verb that runs until it is stopped, and its pauses.

mod pace;
mod shutdown;
#[cfg(test)]
mod tests;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::libc;

pub use pace::{POLL, Pace};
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

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(10);

pub enum Pause {
    Exactly(Duration),
    About(Duration),
    /// What the round has left of about this period.
    RestOf(Duration),
    /// After a failure: about `instead`, or else a pause that doubles with each failure in a row.
    Retry {
        instead: Option<Duration>,
    },
}

/// The pause after the last failure.
#[derive(Default)]
struct BackOff(Duration);

impl Pause {
    fn length(self, round: Duration, BackOff(retry): &mut BackOff) -> Duration {
        match self {
            Self::Exactly(pause) => pause,
            Self::About(pause) => jittered(pause),
            Self::RestOf(period) => jittered(period).saturating_sub(round),
            Self::Retry { instead } => {
                // A round that lasted this long had reached its server.
                let doubled = if round > LAST_RETRY { Duration::ZERO } else { *retry * 2 };
                *retry = doubled.clamp(FIRST_RETRY, LAST_RETRY);
                jittered(instead.unwrap_or(*retry))
            }
        }
    }
}

/// A tenth either way keeps the nodes of a fleet from all asking at the same moment.
pub fn jittered(period: Duration) -> Duration {
    period.mul_f64(0.9 + 0.2 * fastrand::f64())
}
