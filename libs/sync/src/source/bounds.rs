//! The limits on one run's fetch, so that no server can keep it going or fill the memory.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow, ensure};
use nsscache_net::http::Options;
use nsscache_net::{Deadline, Retry};

use crate::config::Config;

const MAX_ENTRIES: usize = 3_000_000;

/// A group that lists a million DNs takes a quarter of it.
const MAX_REPLY_BYTES: u32 = 256 << 20;
const MAX_FETCHED_BYTES: u64 = 8 << 30;

pub struct Bounds {
    time_limit: Duration,
    start: Mutex<Instant>,
    pub(crate) max_reply_bytes: u32,
    max_entries: usize,
    max_fetched_bytes: u64,
    fetched_bytes: AtomicU64,
}

impl Bounds {
    /// The time counts from now.
    pub fn read(config: &Config) -> Result<Self> {
        let settings = config.user_settings();
        Ok(Self {
            time_limit: config.time_limit()?,
            start: Mutex::new(Instant::now()),
            max_reply_bytes: settings.number("max_reply_bytes")?.unwrap_or(MAX_REPLY_BYTES),
            max_entries: settings.number("max_entries")?.unwrap_or(MAX_ENTRIES),
            max_fetched_bytes: settings.number("max_fetched_bytes")?.unwrap_or(MAX_FETCHED_BYTES),
            fetched_bytes: AtomicU64::new(0),
        })
    }

    /// To a follower, each round of changes is a run of its own.
    pub(crate) fn restart(&self) {
        *self.start.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now();
        self.fetched_bytes.store(0, Relaxed);
    }

    pub(crate) fn deadline(&self) -> Deadline {
        let at = *self.start.lock().unwrap_or_else(PoisonError::into_inner) + self.time_limit;
        let seconds = self.time_limit.as_secs_f64();
        Deadline { at, why: format!("the run takes longer than max_run_seconds ({seconds})") }
    }

    /// The options of an HTTP client that has no timeout but the run's.
    pub(crate) fn http_options(&self, retry: Retry, ca_setting: &'static str) -> Options {
        let (deadline, max_reply_bytes) = (Some(self.deadline()), self.max_reply_bytes.into());
        Options { deadline, max_reply_bytes, retry, ca_setting, ..Options::default() }
    }

    /// `entries` is how many one search or list has given so far.
    pub(crate) fn check_entries(&self, entries: usize) -> Result<()> {
        let limit = self.max_entries;
        ensure!(entries <= limit, "the server gives more entries than max_entries ({limit})");
        Ok(())
    }

    pub(crate) fn too_large(&self) -> Error {
        anyhow!("a reply is larger than max_reply_bytes ({})", self.max_reply_bytes)
    }

    pub(crate) fn count_reply(&self, bytes: u64) -> Result<()> {
        ensure!(bytes <= self.max_reply_bytes.into(), self.too_large());
        let total = self.fetched_bytes.fetch_add(bytes, Relaxed) + bytes;
        let limit = self.max_fetched_bytes;
        ensure!(total <= limit, "the replies add up to more than max_fetched_bytes ({limit})");
        Ok(())
    }
}
