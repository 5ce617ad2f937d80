//! Telling a busy process from one that is about to idle.
//!
//! A mapping keeps a replaced index allocated until its process next looks something up. Shells and
//! sessions make a few dozen lookups and then none for days, so only a busy process may keep one.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32};

/// So many lookups in a row make a process busy, and a pause this long starts the count anew.
const BUSY_LOOKUPS: u32 = 128;
const PAUSE_NANOS: u64 = 1_000_000_000;

pub(crate) struct Activity {
    lookups: AtomicU32,
    last: AtomicI64,
}

impl Activity {
    pub const fn new() -> Self {
        Self { lookups: AtomicU32::new(0), last: AtomicI64::new(0) }
    }

    /// Counts a lookup that has to go to the files, and says whether the process is busy. Threads
    /// may lose each other's counts, which only delays that.
    pub fn count(&self, now: i64) -> bool {
        let has_paused = self.last.swap(now, Relaxed).abs_diff(now) > PAUSE_NANOS;
        let lookups = if has_paused { 1 } else { self.lookups.load(Relaxed).saturating_add(1) };
        self.lookups.store(lookups, Relaxed);
        lookups > BUSY_LOOKUPS
    }

    pub fn uncount(&self) {
        self.lookups.store(self.lookups.load(Relaxed).saturating_sub(1), Relaxed);
    }
}
