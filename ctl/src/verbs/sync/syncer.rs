//! The steps of one run, and what a sync that follows keeps from one run to the next.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use nsscache_common::clock::now;
use nsscache_common::{Map, Places, Stamp};
use nsscache_delivery::feed::Feed;
use nsscache_generation::Destination;
use nsscache_generation::guard::{Held, LossHistory};
use nsscache_generation::policy::Policy;
use nsscache_node::Warnings;
use nsscache_node::install::sync::remove_dropped;
use nsscache_node::install::sync_files::local_accounts;
use nsscache_node::maps::folders::Cache;
use nsscache_node::policy::check_meaning;
use nsscache_node::state::outcome::Success;
use nsscache_node::system::sudoers;
use nsscache_node::upkeep::{self, Upkeep};
use nsscache_sync::config::Config;
use nsscache_sync::{Basis, Entries, Mirrored, Progress, Run, Synced};

use super::args::{Args, Overrides};
use super::setup::Setup;
use crate::flags::{FeedTarget, command_line};
use crate::report::audit;
use crate::report::console::{Console, Detail, Written};
use crate::report::output::{say_published, say_stored, warning};
use crate::report::repeats::RepeatFilter;
use crate::service::Shutdown;
use crate::verbs::publish::publish_policy;

pub struct Syncer<'a> {
    pub args: &'a Args,
    pub config: PathBuf,
    pub warnings: RepeatFilter,
    pub feed: Option<Feed<'static>>,
    detail: Detail,
    shutdown: &'a Shutdown,
    overrides: Overrides,
    losses: LossHistory,
    /// What the last run has left, if it was a follower's and had no fault.
    pub basis: Option<Basis>,
    /// The stamps of the maps as the last run left them.
    stamps: Vec<Option<Stamp>>,
    /// The last run, if it wrote the maps.
    last: Option<Success>,
    /// Whether that run has failed only for what it holds, which no further run would change.
    pub is_holding: bool,
    was_of_an_excerpt: bool,
    /// The time between two runs or renewals.
    pub period: Option<Duration>,
    /// The policy that was last published.
    policy: Option<Policy>,
    /// The name of the one that was last compared with the maps, and the fault that this showed.
    compared: Option<(String, Option<String>)>,
}

impl<'a> Syncer<'a> {
    pub fn new(args: &'a Args, config: PathBuf, detail: Detail, shutdown: &'a Shutdown) -> Self {
        let (warnings, feed, losses, stamps, last, is_holding) = Default::default();
        let (overrides, period) = (args.overrides, args.every);
        Self {
            args,
            config,
            warnings,
            feed,
            detail,
            shutdown,
            overrides,
            losses,
            basis: None,
            stamps,
            last,
            is_holding,
            was_of_an_excerpt: false,
            period,
            policy: None,
            compared: None,
        }
    }

    /// Reads the configuration and the whole directory, and writes the maps.
    pub fn run(&mut self) -> Result<()> {
        let console = self.console();
        let policy = self.publish_policy(&|warning| console.warn(warning));
        let outcome = Setup::read(&self.config, self.args, &console).and_then(|setup| {
            self.write(&setup, &console, None)?;
            self.record_policy(&setup, policy, &|warning| console.warn(warning))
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
        let maps = Config::read(&self.config).ok();
        self.open_feed(maps.as_ref())?;
        let Some(feed) = &mut self.feed else { return Ok(()) };
        // The run returns only one error, and that may be the sync's own.
        publish_policy(feed, folder, *dry_run, warn, &mut self.policy)
            .inspect_err(|error| warn(&format!("not all of the policy is published: {error:#}")))
    }

    /// A faulty item delays no revocation, but fails the run once the maps are written.
    pub fn record_policy(
        &mut self,
        setup: &Setup,
        published: Result<()>,
        warn: &dyn Fn(&str),
    ) -> Result<()> {
        let places = Places::Folder(setup.config.ledger_folder()?);
        let is_new =
            |it: &&Policy| self.compared.as_ref().is_none_or(|(name, _)| *name != it.name());
        if let Some(policy) =
            self.policy.as_ref().filter(is_new).filter(|_| Cache(places).has(Map::Passwd))
        {
            let fault = check_meaning(policy, places, &Warnings(warn)).err();
            self.compared = Some((policy.name(), fault.map(|it| format!("{it:#}"))));
        }
        let fault = self.compared.as_ref().and_then(|it| it.1.clone());
        let published = published
            .and(fault.map_or(Ok(()), |it| Err(Error::msg(it))))
            .context("the maps are synced, but not all of the policy is published");
        if let (Err(error), false) = (&published, self.args.dry_run) {
            setup.files.record_failure(error);
        }
        published
    }

    /// Takes the lock, reads the directory unless there is a `copy`, writes to every destination, and
    /// records how that went.
    pub fn write(
        &mut self,
        setup: &Setup,
        console: &Console,
        copy: Option<&dyn Mirrored>,
    ) -> Result<()> {
        let basis = self.basis.take();
        (self.last, self.is_holding, self.was_of_an_excerpt) = (None, false, false);
        let (shutdown, force, dry_run) =
            (self.shutdown, self.overrides.force_lock, self.args.dry_run);
        let sync = || {
            if let Some(copy) = copy {
                let basis = basis.filter(|_| !self.is_overtaken(setup));
                return self.sync(setup, console, Entries::Followed(copy, basis));
            }
            // The last run fails for whatever is still wrong then.
            let mut meanwhile =
                |early| _ = (!dry_run).then(|| self.sync(setup, console, Entries::Read(early)));
            let snapshot = setup.sources().fetch(console, &mut meanwhile)?;
            self.sync(setup, console, Entries::Read(snapshot))
        };
        if dry_run {
            return sync()?.into_result();
        }
        let (limit, warn) = (setup.config.time_limit(), |message: &str| console.warn(message));
        setup.files.run_locked(force, limit, &shutdown.markers, &warn, sync)
    }

    /// Records that the directory was still the same at `read_at`. It gives false instead if the
    /// last run wrote no maps, or the feed is no longer as that run left it.
    pub fn renew(&mut self, setup: &Setup, read_at: u64) -> Result<bool> {
        let _lock = setup.files.lock(self.overrides.force_lock)?;
        let files = setup.destination(&warning)?;
        let (Some(last), period) = (self.last.clone(), self.renews_every(read_at)) else {
            return Ok(false);
        };
        let renewed = match self.feed.as_mut().map_or(Ok(true), |feed| feed.renew(read_at, period))
        {
            Ok(true) => files.renew().map(|()| Success { read_at, due_within: period, ..last }),
            Ok(false) => return Ok(false),
            Err(error) => Err(error),
        };
        let recorded = setup.files.recorder().record(renewed.as_ref());
        renewed.and(recorded).map(|()| true)
    }

    /// What the last run holds, as an error.
    pub fn held(&self) -> Result<()> {
        self.last.clone().map_or(Ok(()), Success::into_result)
    }

    /// The next reading will take about as long as this one has.
    fn renews_every(&self, read_at: u64) -> Option<u64> {
        let of_service = || Some(self.period?.as_secs().max(1) + now().saturating_sub(read_at));
        self.args.feed.renews_every.map(|it| it.as_secs()).or_else(of_service)
    }

    /// Puts the run in the audit trail. Whatever lifts a guard ends once the maps are written.
    pub fn finish(&mut self, console: Console, outcome: Result<()>) -> Result<()> {
        self.audit(&console.finish(), outcome.as_ref().err());
        // An excerpt does not repeat the warnings about other entries.
        if !self.was_of_an_excerpt {
            self.warnings.next_round();
        }
        if self.last.is_some() {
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
    pub fn is_overtaken(&self, setup: &Setup) -> bool {
        setup.files.stamps() != self.stamps
    }

    /// Losses that another run has let through, as with `--allow-removed`, count no further.
    pub fn accept_other_runs(&mut self, setup: &Setup) {
        if self.is_overtaken(setup) {
            (self.losses, self.stamps) = (LossHistory::default(), setup.files.stamps());
        }
    }

    /// Also names in the audit trail each user who has gone, where the run's own line does not.
    fn note_history(
        &self,
        setup: &Setup,
        Written { edits, taken_off, is_cut_short }: Written,
    ) -> Result<()> {
        let published = self.feed.as_ref().and_then(|it| it.published.as_ref());
        let of_feed = published
            .iter()
            .flat_map(|it| &it.taken_off)
            .filter(|it| taken_off.binary_search(it).is_err());
        let unnamed = taken_off.iter().filter(|_| is_cut_short).chain(of_feed);
        audit::record_taken_off(
            &format!("sync{}", self.args.feed.flag()),
            &Vec::from_iter(unnamed.cloned()),
        );
        let serial = published.map(|it| it.serial).or_else(|| self.feed.as_ref()?.next_serial());
        edits.map_or(Ok(()), |edits| setup.history()?.add(now(), serial, edits))
    }

    /// The feed's state lies beside the maps of `config`.
    fn open_feed(&mut self, config: Option<&Config>) -> Result<Option<&mut Feed<'static>>> {
        if self.feed.is_none() {
            self.feed = self.args.feed.open()?;
        }
        let Some(feed) = &mut self.feed else { return Ok(None) };
        let files = config.and_then(|it| self.args.feed.files(it.ledger_folder().ok()?));
        feed.disk = files.map(|it| Box::new(it) as _).or(feed.disk.take());
        feed.force = self.overrides.force_write;
        Ok(Some(feed))
    }

    fn sync(&mut self, setup: &Setup, console: &Console, entries: Entries<'_>) -> Result<Success> {
        let (Setup { config, maps, .. }, dry_run) = (setup, self.args.dry_run);
        let warn = |warning: &str| console.warn(warning);
        self.accept_other_runs(setup);
        let (mut files, folder) = (setup.destination(&warn)?, config.ledger_folder()?);
        if let Entries::Followed(_, Some(basis)) = &entries {
            files.known = Some((basis.texts.clone(), basis.ledger.clone()));
        }
        let mut upkeep = (!dry_run).then(|| Upkeep::new(folder));
        upkeep.iter().for_each(|it| it.before(&Warnings(&warn)));
        let grantees = upkeep::grantees(folder)
            .into_iter()
            .chain(self.policy.iter().flat_map(Policy::grantees));
        let run = Run {
            config,
            maps,
            local: &local_accounts(),
            force_write: self.overrides.force_write,
            allow_removed: self.overrides.allow_removed,
            dry_run,
            released: &Vec::from_iter(
                self.args.release.iter().map(|it| it.as_encoded_bytes().into()),
            ),
            grantees: &grantees.collect(),
            renews_every: self.renews_every(entries.read_at()),
            visudo: &sudoers::check_for_this_sudo,
            progress: console,
            write_lock: &self.shutdown.write_lock,
        };
        // A key that cannot be read holds up no other destination.
        let opened = self.open_feed(Some(config)).map(drop);
        let secrets = |prefix| self.args.cluster.secrets(prefix, maps.clone(), &warn);
        let mut secrets = self.args.publish.as_deref().map(secrets);
        if let Some(secrets) = &mut secrets {
            secrets.is_awaited =
                self.feed.is_some() || setup.files.stamps().iter().any(Option::is_some);
            (secrets.keeps_state, secrets.force) = (true, run.force_write);
        }
        // The feed is quicker than the Secrets, and so goes first.
        let mut others = Vec::from_iter(self.feed.iter_mut().map(|it| it as &mut dyn Destination));
        others.extend(secrets.iter_mut().map(|it| it as &mut dyn Destination));

        let synced = run.sync(entries, &mut self.losses, &mut files, &mut others);
        self.feed.iter().for_each(say_published);
        secrets.iter().for_each(|secrets| say_stored(&secrets.stored, dry_run));
        if !dry_run && let Err(error) = self.note_history(setup, console.take_written()) {
            warn(&format!("the history lacks this run: {error:#}"));
        }
        self.stamps = setup.files.stamps();
        let kept_up = upkeep.iter_mut().try_for_each(|it| it.after(&Warnings(&warn)));
        let synced = synced.and_then(|it| opened.and(kept_up).map(|()| it))?;
        if self.args.map.is_empty() && !dry_run {
            self.args.feed.keep_reserve();
            remove_dropped(folder, &self.config, maps, &warn)?;
        }
        let Synced { read_at, skipped, held, mut failures, is_current, basis, is_of_an_excerpt } =
            synced;
        (self.basis, self.was_of_an_excerpt) = (basis, is_of_an_excerpt);
        self.is_holding = is_current && failures.is_empty() && !held.is_empty();
        failures.extend(Held::describe_all(&held, &command_line()));
        let failure = (!failures.is_empty()).then(|| failures.join("; "));
        Ok(self
            .last
            .insert(Success { read_at, skipped, due_within: run.renews_every, failure })
            .clone())
    }
}
