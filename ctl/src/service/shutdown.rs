//! Ending a service on SIGTERM or SIGINT, but never in the middle of a write.

use std::sync::Arc;
use std::{process, thread};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use nsscache_generation::WriteLock;
use nsscache_node::install::sync_files::Markers;

/// What the work shares with the thread that ends the process.
#[derive(Default)]
pub struct Shutdown {
    pub write_lock: WriteLock,
    /// A stop removes the markers of the sync that is under way, since it is no crash.
    pub markers: Markers,
}

impl Shutdown {
    /// Call it before any other thread starts, so that all inherit the blocked signals.
    ///
    /// A container's first process would ignore signals that it does not handle.
    pub fn on_signal() -> Result<Arc<Self>> {
        let (signals, shutdown) = (block_stop_signals()?, Arc::new(Self::default()));
        let shared = Arc::clone(&shutdown);
        thread::spawn(move || {
            if signals.wait().is_ok() {
                let _no_write = shared.write_lock.hold();
                let _no_new_marker = shared.markers.end(true);
                process::exit(0)
            }
        });
        Ok(shutdown)
    }

    /// A single run leaves the signals as they are.
    pub fn on_signal_if(is_service: bool) -> Result<Arc<Self>> {
        if is_service { Self::on_signal() } else { Ok(Arc::default()) }
    }
}

pub fn block_stop_signals() -> Result<SigSet> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    Ok(signals.thread_block().map(|()| signals)?)
}
