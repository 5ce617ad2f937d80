//! The steps of one run, and what a sync that follows keeps from one run to the next.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Error, Result};
use nsscache_common::{Map, Stamp};
use nsscache_delivery::feed::Feed;
use nsscache_generation::Destination;
use nsscache_node::install::sync::remove_dropped;
use nsscache_node::install::sync_files::local_accounts;
use nsscache_node::state::outcome::Success;
use nsscache_node::system::sudoers;
use nsscache_sync::{LossHistory, Progress, Run, Snapshot, Synced};

use super::args::{Args, Overrides};
use super::setup::Setup;
use crate::flags::FeedTarget;
use crate::report::audit;
use crate::report::console::{Console, Detail};
use crate::report::output::{say_published, say_stored, warning};
use crate::report::repeats::RepeatFilter;
use crate::service::Shutdown;
use crate::verbs::publish::publish_policy;

/// Gives the directories as they are now.
type Read<'a> = &'a dyn Fn() -> Result<Snapshot>;

pub struct Syncer<'a> {
    pub args: &'a Args,
    pub config: PathBuf,
    pub warnings: RepeatFilter,
    pub feed: Option<Feed<'static>>,
    detail: Detail,
    shutdown: &'a Shutdown,
    overrides: Overrides,
    losses: LossHistory,
    /// The stamps of the maps as the last run left them.
    stamps: Vec<Option<Stamp>>,
    /// How many entries the last run skipped, if it wrote the maps.
    skipped: Option<BTreeMap<Map, usize>>,
}

impl<'a> Syncer<'a> {
    pub fn new(args: &'a Args, config: PathBuf, detail: Detail, shutdown: &'a Shutdown) -> Self {
        let (warnings, feed, losses, stamps, skipped) = Default::default();
        let overrides = args.overrides;
        Self { args, config, warnings, feed, detail, shutdown, overrides, losses, stamps, skipped }
    }

    /// Reads the configuration and the whole directory, and writes the maps.
    pub fn run(&mut self) -> Result<()> {
        let console = self.console();
        let policy = self.publish_policy(&|warning| console.warn(warning));
        let outcome = Setup::read(&self.config, self.args, &console).and_then(|setup| {
            self.write(&setup, &console, &|| setup.sources().fetch(&console))?;
            self.record_policy(&setup, policy)
        });
        self.finish(console, outcome)
    }

    pub fn console(&self) -> Console {
        Console::new(self.detail, self.warnings.clone())
    }

    /// This needs neither the directory nor the configuration, so it works while they do not.
    pub fn publish_policy(&mut self, warn: &dyn Fn(&str)) -> Result<()> {
        let Args { feed: FeedTarget { policy: Some(folder), .. }, dry_run, .. } = self.args else {
            return Ok(());
        };
        let Some(feed) = self.open_feed()? else { return Ok(()) };
        // The run returns only one error, and that may be the sync's own.
        publish_policy(feed, folder, *dry_run, warn)
            .inspect_err(|error| warn(&format!("the policy is not published: {error:#}")))
    }

    /// A faulty item delays no revocation, but fails the run once the maps are written.
    pub fn record_policy(&self, setup: &Setup<'_>, published: Result<()>) -> Result<()> {
        let published = published.context("the maps are synced, but the policy is not published");
        if let (Err(error), false) = (&published, self.args.dry_run) {
            setup.files.record_failure(error);
        }
        published
    }

    /// Takes the lock, calls `read`, writes to every destination, and records how that went.
    pub fn write(&mut self, setup: &Setup, console: &Console, read: Read) -> Result<()> {
        if self.args.dry_run {
            return self.sync(setup, console, read).map(drop);
        }
        let (force, limit) = (self.overrides.force_lock, setup.config.time_limit());
        let (markers, warn) = (&self.shutdown.markers, |message: &str| console.warn(message));
        setup.files.run_locked(force, limit, markers, &warn, || self.sync(setup, console, read))
    }

    /// Records that the directory was still the same at `read_at`. It gives false instead if the
    /// last run wrote no maps, or the feed is no longer as that run left it.
    pub fn renew(&mut self, setup: &Setup<'_>, read_at: u64) -> Result<bool> {
        let _lock = setup.files.lock(self.overrides.force_lock)?;
        let files = setup.destination(&warning)?;
        let Some(skipped) = self.skipped.clone() else { return Ok(false) };
        let renewed = match self.feed.as_mut().map_or(Ok(true), |feed| feed.renew(read_at)) {
            Ok(true) => files.renew().map(|()| Success { read_at, skipped }),
            Ok(false) => return Ok(false),
            Err(error) => Err(error),
        };
        let recorded = setup.files.recorder().record(renewed.as_ref());
        renewed.and(recorded).map(|()| true)
    }

    /// Puts the run in the audit trail. Whatever lifts a guard ends once the maps are written.
    pub fn finish(&mut self, console: Console, outcome: Result<()>) -> Result<()> {
        self.audit(&console.finish(), outcome.as_ref().err());
        self.warnings.next_round();
        if self.skipped.is_some() {
            self.overrides = Overrides::default();
        }
        outcome
    }

    pub fn audit(&self, changes: &[String], failure: Option<&Error>) {
        if !self.args.dry_run {
            let secrets = self.args.publish.as_ref().map(|prefix| format!(" --publish {prefix}"));
            let verb = format!("sync{}{}", secrets.unwrap_or_default(), self.args.feed.flag());
            audit::record(&verb, changes, failure);
        }
    }

    /// Whether something else has written a map since the last run.
    pub fn is_overtaken(&self, setup: &Setup<'_>) -> bool {
        setup.files.stamps() != self.stamps
    }

    /// Losses that another run has let through, as with `--allow-removed`, count no further.
    pub fn accept_other_runs(&mut self, setup: &Setup<'_>) {
        if self.is_overtaken(setup) {
            (self.losses, self.stamps) = (LossHistory::default(), setup.files.stamps());
        }
    }

    fn open_feed(&mut self) -> Result<Option<&mut Feed<'static>>> {
        if self.feed.is_none() {
            self.feed = self.args.feed.open()?;
        }
        Ok(self.feed.as_mut())
    }

    fn sync(&mut self, setup: &Setup, console: &Console, read: Read) -> Result<Success> {
        let (Setup { config, maps, .. }, dry_run) = (setup, self.args.dry_run);
        let warn = |warning: &str| console.warn(warning);
        self.accept_other_runs(setup);
        let mut files = setup.destination(&warn)?;
        let run = Run {
            config,
            maps,
            local: &local_accounts(),
            force_write: self.overrides.force_write,
            allow_removed: self.overrides.allow_removed,
            dry_run,
            visudo: &sudoers::check_for_this_sudo,
            progress: console,
            write_lock: &self.shutdown.write_lock,
        };
        self.skipped = None;
        let force = self.overrides.force_write;
        self.open_feed()?.into_iter().for_each(|feed| feed.force = force);
        let secrets = |prefix| self.args.cluster.secrets(prefix, maps.clone(), &warn);
        let mut secrets = self.args.publish.as_deref().map(secrets);
        secrets.iter_mut().for_each(|secrets| secrets.keeps_state = true);
        // The feed is quicker than the Secrets, and so goes first.
        let mut others = Vec::from_iter(self.feed.iter_mut().map(|it| it as &mut dyn Destination));
        others.extend(secrets.iter_mut().map(|it| it as &mut dyn Destination));

        let snapshot = read()?;
        let read_at = snapshot.read_at;
        let synced = run.sync(snapshot, &mut self.losses, &mut files, &mut others);
        self.feed.iter().for_each(say_published);
        secrets.iter().for_each(|secrets| say_stored(&secrets.stored, dry_run));
        self.stamps = setup.files.stamps();
        let Synced { skipped, failure } = synced?;
        self.skipped = Some(skipped.clone());
        if self.args.map.is_empty() && !dry_run {
            remove_dropped(config.ledger_folder()?, &self.config, maps, &warn)?;
        }
        failure.map_or(Ok(Success { read_at, skipped }), Err)
    }
}
