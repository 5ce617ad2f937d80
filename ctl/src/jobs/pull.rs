//! One pull: handing the mirrors this node's folder, and noting how it ends.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nsscache_common::shown;
use nsscache_delivery::feed::{Address, Pulled, Puller, Trusted};
use nsscache_generation::WriteLock;
use nsscache_generation::policy::Policy;
use nsscache_node::Warnings;
use nsscache_node::install::pull::PullFolder;
use nsscache_node::policy::{Applied, Enforcer};
use nsscache_node::state::is_state_file;

use crate::flags::{FeedAccess, LabelFlags};
use crate::report::output::say;
use crate::report::{audit, edits};

/// Where `pull` puts the maps, unless it is told otherwise.
pub const DEFAULT_FOLDER: &str = "/etc/nsscache";

/// Each attempt at a policy that fails can put its sudo rules in place for a moment.
const RETRY_AFTER: Duration = Duration::from_secs(60);

type Warn<'a> = &'a (dyn Fn(&str) + Sync);

pub struct Pulling<'a> {
    sources: &'a [Address],
    access: &'a FeedAccess,
    folder: &'a Path,
    warn: Warn<'a>,
    node: PullFolder<'a>,
    /// Kept while all goes well, for its connections.
    puller: Option<Puller<'a>>,
    /// The serial whose policy could not be applied, when, and why.
    refused: Option<(u64, Instant, String)>,
}

impl<'a> Pulling<'a> {
    pub fn new(
        sources: &'a [Address],
        access: &'a FeedAccess,
        folder: &'a Path,
        write_lock: &'a WriteLock,
        warn: Warn<'a>,
    ) -> Self {
        let node = PullFolder::new(folder, write_lock, warn);
        Self { sources, access, folder, warn, node, puller: None, refused: None }
    }

    pub fn run(&mut self, starts_over: bool) -> Result<Pulled> {
        let _lock = self.node.lock()?;
        let pulled = self.pull_and_record(starts_over);
        let enforced =
            self.access.labels().map(|labels| self.enforce(pulled.as_ref().ok(), &labels));
        let derived = self.node.derive();
        pulled.and_then(|pulled| enforced.transpose().and(derived).map(|()| pulled))
    }

    /// Leaves the policy for later.
    pub fn get_maps(&mut self) -> Result<()> {
        let _lock = self.node.lock()?;
        self.pull_and_record(false).and_then(|_| self.node.derive())
    }

    fn pull_and_record(&mut self, starts_over: bool) -> Result<Pulled> {
        self.pull(starts_over).inspect_err(|error| {
            // The error itself is what this run reports.
            let _ = self.node.record_failure(error);
        })
    }

    /// Drift is repaired also while the feed is out of reach, or its policy is faulty.
    fn enforce(&mut self, pulled: Option<&Pulled>, labels: &LabelFlags) -> Result<()> {
        let notes = Warnings(self.warn);
        let enforcer = Enforcer::new(self.folder, false, &notes);
        let applied = match pulled.map(|pulled| (pulled.serial, &pulled.policy)) {
            Some((serial, Ok(Some(bundle)))) => match &self.refused {
                Some((refused, when, why))
                    if *refused == serial && when.elapsed() < RETRY_AFTER =>
                {
                    Err(why.clone())
                }
                _ => Policy::from_bundle(bundle.as_bytes())
                    .and_then(|policy| enforcer.apply(&policy, &labels.labels()?))
                    .map(Some)
                    .map_err(|error| {
                        self.refused
                            .insert((serial, Instant::now(), format!("{error:#}")))
                            .2
                            .clone()
                    }),
            },
            Some((_, Err(error))) => Err(format!("{error:#}")),
            Some((_, Ok(None))) => {
                (self.warn)("the feed carries no policy, so this node keeps what it has");
                Ok(None)
            }
            None => Ok(None),
        };
        let failure = applied.as_ref().err().cloned();
        let done = match applied {
            Ok(Some(applied)) => Ok(applied),
            _ => enforcer
                .keep_last(failure.clone())
                .map(|changes| Applied { changes, is_repair: true }),
        };
        let reported = done.map(|Applied { changes, is_repair }| {
            if !is_repair || changes.edits().any(|edit| !is_state_file(edit.path)) {
                let _ = edits::report(
                    if is_repair { "policy repair" } else { "policy apply" },
                    false,
                    Ok(changes),
                );
            }
        });
        failure
            .map_or(reported, |why| Err(anyhow!(why)))
            .context("the maps are installed, and the last good policy stays")
    }

    /// The keys are read each time, so that a rotation needs no restart.
    fn pull(&mut self, starts_over: bool) -> Result<Pulled> {
        let trusted = Trusted::read(&self.access.trust)?;
        let new = || Puller::new(self.sources, &self.access.credentials(), self.warn);
        let mut puller = self.puller.take().map_or_else(new, Ok)?;
        puller.wants_policy = self.access.labels().is_some();
        let pulled = puller.pull(&trusted, &mut self.node, starts_over)?;
        self.puller = Some(puller);
        if !pulled.changed.is_empty() {
            let maps: Vec<_> = pulled.changed.iter().map(|map| map.name()).collect();
            let news = format!(
                "{}: serial {} installed, from {} bytes: {}",
                shown(self.folder),
                pulled.serial,
                pulled.fetched_bytes,
                maps.join(", ")
            );
            say!("{news}");
            audit::record("pull", &[news], &Ok(()));
        }
        self.node.finish(&pulled.maps, pulled.read_at).map(|()| pulled)
    }
}
