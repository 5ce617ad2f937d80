//! Reading one of several directories on a thread of its own, so that one which hangs delays no other.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nsscache_common::clock::now;

use super::directory::Directory;
use crate::progress::{DeferredWarnings, Progress};

/// How long the directories that have been read wait for the others.
pub const GRACE: Duration = Duration::from_secs(5);

/// The directory's last good entries stand in for it meanwhile. That is no failure yet.
#[derive(Debug, thiserror::Error)]
#[error("it is still being read")]
pub struct StillReading;

/// Dropping it leaves the thread to end at its own timeouts.
pub struct Background {
    outcome: Receiver<(Result<Directory>, DeferredWarnings)>,
    pub start: Instant,
    /// Seconds since 1970.
    pub read_at: u64,
}

impl Background {
    pub fn start(read: impl FnOnce(&dyn Progress) -> Result<Directory> + Send + 'static) -> Self {
        let (sender, outcome) = mpsc::channel();
        let background = Self { outcome, start: Instant::now(), read_at: now() };
        thread::spawn(move || {
            let warnings = DeferredWarnings::default();
            let _ = sender.send((read(&warnings), warnings));
        });
        background
    }

    /// Gives the outcome once, if it is there by `end`.
    pub fn wait(&self, end: Instant, progress: &dyn Progress) -> Option<Result<Directory>> {
        match self.outcome.recv_timeout(end.saturating_duration_since(Instant::now())) {
            Ok((outcome, warnings)) => {
                warnings.report(progress);
                Some(outcome)
            }
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => Some(Err(anyhow!("its reading has crashed"))),
        }
    }
}
