//! What this process counts for Prometheus.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

pub static ALLOWED: AtomicU64 = AtomicU64::new(0);
pub static REFUSED: AtomicU64 = AtomicU64::new(0);
pub static CUT: AtomicU64 = AtomicU64::new(0);
pub static LOST_LINES: AtomicU64 = AtomicU64::new(0);
pub static CONNECTIONS: AtomicU64 = AtomicU64::new(0);
pub static REVIEWS: Timer = Timer::new();
pub static SIGNATURES: Timer = Timer::new();

pub struct Timer {
    pub count: AtomicU64,
    pub nanos: AtomicU64,
}

impl Timer {
    const fn new() -> Self {
        Self { count: AtomicU64::new(0), nanos: AtomicU64::new(0) }
    }

    pub fn record(&self, start: Instant) {
        self.nanos.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
        self.count.fetch_add(1, Relaxed);
    }
}
