//! Ending a service on SIGTERM or SIGINT, but never in the middle of a write.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{process, thread};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use nsscache_generation::WriteLock;
use nsscache_node::state::running::Running;

/// What the work shares with the thread that ends the process. The default has no such thread.
#[derive(Default)]
pub struct Shutdown {
    pub write_lock: WriteLock,
    markers: Mutex<Vec<Running>>,
}

impl Shutdown {
    /// Call it before any other thread starts, so that all inherit the blocked signals.
    ///
    /// A container's first process would ignore signals that it does not handle.
    pub fn on_signal() -> Result<Arc<Self>> {
        let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
        signals.thread_block()?;
        let shutdown = Arc::new(Self::default());
        let shared = Arc::clone(&shutdown);
        thread::spawn(move || {
            if signals.wait().is_ok() {
                shared.exit();
            }
        });
        Ok(shutdown)
    }

    /// The markers of the sync that is under way. A stop removes them, since it is no crash.
    pub fn markers(&self) -> MutexGuard<'_, Vec<Running>> {
        self.markers.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn exit(&self) -> ! {
        let _no_write = self.write_lock.hold();
        let mut markers = self.markers();
        for marker in markers.drain(..) {
            marker.end(true);
        }
        process::exit(0)
    }
}
