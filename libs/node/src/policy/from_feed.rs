//! Keeping the policy that a feed carries in force, from one pull to the next.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nsscache_generation::policy::{Labels, Policy};

use super::enforcer::{Applied, Enforcer};
use crate::Warnings;
use crate::state::is_state_file;

/// Each attempt at a policy that fails can put its sudo rules in place for a moment.
const RETRY_AFTER: Duration = Duration::from_secs(60);

pub struct FeedPolicy<'a> {
    folder: &'a Path,
    warn: &'a dyn Fn(&str),
    /// The serial whose policy could not be applied, when, and why.
    refused: Option<(u64, Instant, String)>,
}

impl<'a> FeedPolicy<'a> {
    pub fn new(folder: &'a Path, warn: &'a dyn Fn(&str)) -> Self {
        Self { folder, warn, refused: None }
    }

    /// Applies the bundle that was pulled with this serial. If there is none or it is faulty, the
    /// last good policy is repaired instead. `report` is not called for a repair that changes no setting.
    pub fn enforce(
        &mut self,
        pulled: Option<(u64, &Result<Option<String>>)>,
        labels: &dyn Fn() -> Result<Labels>,
        report: impl FnOnce(Applied),
    ) -> Result<()> {
        let notes = Warnings(self.warn);
        let enforcer = Enforcer::new(self.folder, false, &notes);
        let applied = match pulled {
            Some((serial, Ok(Some(bundle)))) => self.attempt(serial, || {
                enforcer.apply(&Policy::from_bundle(bundle.as_bytes())?, &labels()?).map(Some)
            }),
            Some((_, Err(error))) => Err(format!("{error:#}")),
            Some((_, Ok(None))) => {
                (self.warn)("the feed carries no policy, so this node keeps what it has");
                Ok(None)
            }
            None => Ok(None),
        };
        let failure = applied.as_ref().err().cloned();
        let repair = || {
            enforcer.keep_last(failure.clone()).map(|changes| Applied { changes, is_repair: true })
        };
        let done = applied.ok().flatten().map_or_else(repair, Ok).map(|done| {
            if !done.is_repair || done.changes.edits().any(|edit| !is_state_file(edit.path)) {
                report(done);
            }
        });
        let outcome = failure.map_or(done, |why| Err(anyhow!(why)));
        outcome.context("the maps are installed, and the last good policy stays")
    }

    /// Calls `apply`, unless it has lately failed for this serial.
    fn attempt<T>(&mut self, serial: u64, apply: impl FnOnce() -> Result<T>) -> Result<T, String> {
        if let Some((refused, when, why)) = &self.refused
            && *refused == serial
            && when.elapsed() < RETRY_AFTER
        {
            return Err(why.clone());
        }
        let applied = apply().map_err(|error| format!("{error:#}"));
        applied.inspect_err(|why| self.refused = Some((serial, Instant::now(), why.clone())))
    }
}
