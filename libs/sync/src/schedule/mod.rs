//! When a sync that follows writes, when it only renews the maps' time, and when it starts anew.

mod gathering;
#[cfg(test)]
mod tests;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use nsscache_common::Stamp;

use crate::config::Config;
pub use gathering::Gathering;

/// The pause after another sync has had the lock.
const LOCK_PAUSE: Duration = Duration::from_secs(1);

/// A renewal does not look at Secrets, so only a write repairs one.
const SECRETS_PERIOD: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Write,
    Renew,
}

/// How a step ended.
#[derive(Clone, Copy, PartialEq)]
pub enum Outcome {
    Current,
    /// There was nothing of ours to renew.
    Outdated,
    Locked,
    Failed,
}

/// The files of a configuration, as they were when it was read.
pub struct ConfigStamps(Vec<(PathBuf, Option<Stamp>)>);

impl ConfigStamps {
    /// Call it before the file is read, so that an edit during the reading counts as a change.
    pub fn of(file: &Path) -> Self {
        Self(vec![(file.into(), Stamp::of_path(file).ok())])
    }

    pub fn with_merged(mut self, config: &Config) -> Self {
        self.0.extend(
            config.merged.iter().map(|it| (it.path.clone(), Stamp::of_path(&it.path).ok())),
        );
        self
    }
}

/// It lasts from one reading of the whole directory to the next, and starts with a write.
pub struct Schedule {
    config: ConfigStamps,
    heartbeat: Duration,
    end: Instant,
    secrets_due: Option<Instant>,
}

impl Schedule {
    pub fn new(config: ConfigStamps, heartbeat: Duration, end: Instant, has_secrets: bool) -> Self {
        let secrets_due = has_secrets.then(|| Instant::now() + SECRETS_PERIOD);
        Self { config, heartbeat, end, secrets_due }
    }

    /// How long to wait for a change in the directory.
    pub fn wait_limit(&self, last: Outcome) -> Duration {
        let limit = if last == Outcome::Locked { LOCK_PAUSE } else { self.heartbeat };
        limit.min(self.end.saturating_duration_since(Instant::now()))
    }

    /// It is `None` when everything has to be read again. That includes when another run has written
    /// the maps, since it may know of a revocation that our copy of the directory would undo.
    pub fn next_step(
        &mut self,
        last: Outcome,
        has_changed: bool,
        is_overtaken: bool,
    ) -> Option<Step> {
        let now = Instant::now();
        let is_edited = self.config.0.iter().any(|(file, old)| Stamp::of_path(file).ok() != *old);
        if is_overtaken || last == Outcome::Outdated || now >= self.end || is_edited {
            None
        } else if has_changed
            || last != Outcome::Current
            || self.secrets_due.is_some_and(|due| due <= now)
        {
            self.secrets_due = self.secrets_due.map(|_| now + SECRETS_PERIOD);
            Some(Step::Write)
        } else {
            Some(Step::Renew)
        }
    }
}
