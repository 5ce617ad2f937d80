//! Keeping the policy that a feed carries in force, from one pull to the next.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nsscache_generation::policy::{LastItems, Policy};

use super::enforcer::{Applied, Enforcer};
use crate::Warnings;
use crate::state::is_state_file;

/// Finding what visudo refuses is too much work for each poll.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// The serial that was pulled, and its bundle if the feed has one.
type Pulled<'a> = Option<(u64, &'a Result<Option<String>>)>;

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
    /// last policy is repaired instead. `report` is not called for a repair that changes no setting.
    pub fn enforce(
        &mut self,
        pulled: Pulled<'_>,
        given: &[(String, String)],
        report: impl FnOnce(Applied),
    ) -> Result<()> {
        let notes = Warnings(self.warn);
        let enforcer = Enforcer::new(self.folder, false, &notes);
        let applied = match pulled {
            Some((serial, Ok(Some(bundle)))) => self.attempt(serial, || {
                let (policy, faults) =
                    Policy::from_bundle_in_part(bundle.as_bytes(), &|| enforcer.last_items())?;
                enforcer.apply(&policy, &enforcer.labels(given)?, faults, true)
            }),
            Some((_, Err(error))) => Err(Some(format!("{error:#}"))),
            Some((_, Ok(None))) => {
                (self.warn)("the feed carries no policy, so this node keeps what it has");
                Err(None)
            }
            None => Err(self.refused.as_ref().map(|it| it.2.clone())),
        };
        let done = applied.or_else(|failure| {
            let done =
                enforcer.keep_last(failure.clone(), matches!(pulled, Some((_, Ok(None)))))?;
            anyhow::Ok(Applied { faults: failure.into_iter().chain(done.faults).collect(), ..done })
        });
        done.and_then(|done| finish(done, report))
            .context("the maps are installed, but not all of the policy")
    }

    /// Takes only its denials from the bundle, since they can give nobody anything. `given` are the
    /// labels on the command line.
    pub fn honour_denials(
        &self,
        pulled: Pulled<'_>,
        given: &[(String, String)],
        report: impl FnOnce(Applied),
    ) -> Result<()> {
        let notes = Warnings(self.warn);
        let enforcer = Enforcer::new(self.folder, false, &notes);
        let read = match pulled {
            Some((_, Ok(Some(bundle)))) => {
                Policy::from_bundle_in_part(bundle.as_bytes(), &LastItems::unknown).map(Some)
            }
            Some((_, Err(error))) => Err(anyhow!("{error:#}")),
            Some((_, Ok(None))) | None => Ok(None),
        };
        let done = match read {
            Ok(Some((policy, faults))) => {
                let (labels, has_labels) =
                    (enforcer.labels(given)?, given.iter().any(|(key, _)| key != "host"));
                enforcer
                    .honour_denials(Some((&policy.denials(&labels, has_labels), &labels)), faults)
            }
            read => enforcer
                .honour_denials(None, Vec::from_iter(read.err().map(|it| format!("{it:#}")))),
        };
        done.and_then(|done| finish(done, report))
            .context("the maps are installed, but not all of the feed's denials")
    }

    /// Calls `apply`, unless it has lately failed for this serial.
    fn attempt(
        &mut self,
        serial: u64,
        apply: impl FnOnce() -> Result<Applied>,
    ) -> Result<Applied, Option<String>> {
        if let Some((refused, when, why)) = &self.refused
            && *refused == serial
            && when.elapsed() < RETRY_AFTER
        {
            return Err(Some(why.clone()));
        }
        let applied = apply().map_err(|error| Some(format!("{error:#}")));
        let failure = applied.as_ref().map_or_else(Clone::clone, Applied::failure);
        self.refused = failure.map(|why| (serial, Instant::now(), why));
        applied
    }
}

fn finish(done: Applied, report: impl FnOnce(Applied)) -> Result<()> {
    let result = done.result();
    let is_news = |path: &str| !done.is_repair || !is_state_file(path);
    if done.changes.edits().any(|edit| is_news(edit.path)) {
        report(done);
    }
    result
}
