//! Handing one run of the sync its configuration, lock and destinations, and noting how it ends.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use nsscache_common::{Map, MapFile, Places, Stamp};
use nsscache_delivery::feed::Feed;
use nsscache_delivery::kubernetes::{Connection, Layout, Secrets};
use nsscache_generation::{Destination, Texts};
use nsscache_node::fs::folder_of;
use nsscache_node::install::derived::automount;
use nsscache_node::install::sync::{self, LocalFiles, Target};
use nsscache_node::state::StateFile;
use nsscache_node::state::lock::{self, Locked};
use nsscache_node::state::outcome::{self, Recorder, Success};
use nsscache_node::state::running::Running;
use nsscache_node::status::health::HiddenMap;
use nsscache_node::system::sudoers;
use nsscache_sync::config::{Config, ConfigError};
use nsscache_sync::{Downloads, LossHistory, Progress, Run, Snapshot, Synced};

use super::publish::publish_policy;
use crate::flags::{DEFAULT_CONFIG, FeedTarget, variable_folder};
use crate::report::audit;
use crate::report::console::{Console, Detail, Repeats};
use crate::report::output::{say_published, say_stored, warning};
use crate::service::Shutdown;

#[derive(Default)]
pub struct Request<'a> {
    pub config: PathBuf,
    pub maps: &'a [String],
    pub full: bool,
    pub force_write: bool,
    pub force_lock: bool,
    pub allow_removed: usize,
    pub dry_run: bool,
    pub detail: Detail,
    pub publish: Option<(Connection, Layout)>,
    pub feed: FeedTarget,
    pub shutdown: Arc<Shutdown>,
}

/// What the configuration and the command line come to.
pub struct Setup {
    pub config: Config,
    pub maps: Vec<Map>,
    targets: Vec<Target>,
}

/// What one run of a sync that follows leaves for the next.
#[derive(Default)]
pub struct Carried {
    feed: Option<Feed<'static>>,
    recent: LossHistory,
    /// Of the texts as the last run left them.
    stamps: Vec<Option<Stamp>>,
    /// How many entries it skipped, if it was good.
    skipped: Option<BTreeMap<Map, usize>>,
}

/// The copies of what the sources have sent, beside nsscache's timestamps.
pub struct Copies<'a> {
    folder: Option<&'a Path>,
    are_read: bool,
    are_written: bool,
}

impl Downloads for Copies<'_> {
    fn read(&self, name: &str) -> Option<Vec<u8>> {
        StateFile::download(self.folder.filter(|_| self.are_read)?, name).read().ok()?
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        self.folder
            .filter(|_| self.are_written)
            .map_or(Ok(()), |folder| StateFile::download(folder, name).write(content))
    }
}

impl Carried {
    /// So that its key and its files are read anew.
    pub fn forget_feed(&mut self) {
        self.feed = None;
    }

    /// What another run has let through, as with `--allow-removed`, counts no further.
    pub fn start_from_the_files(&mut self, setup: &Setup) -> Result<()> {
        if self.is_overtaken(setup) {
            (self.recent, self.stamps) = (LossHistory::default(), setup.files(&warning)?.stamps());
        }
        Ok(())
    }

    /// Whether the last run was good.
    pub fn has_written(&self) -> bool {
        self.skipped.is_some()
    }

    /// Whether something else has written a map since the last run.
    pub fn is_overtaken(&self, setup: &Setup) -> bool {
        !setup.files(&warning).is_ok_and(|files| files.stamps() == self.stamps)
    }
}

impl Request<'_> {
    pub fn run(&self) -> Result<()> {
        self.run_with(&mut Carried::default(), Repeats::default())
    }

    pub fn run_with(&self, carried: &mut Carried, repeats: Repeats) -> Result<()> {
        let console = Console::new(self.detail, repeats);
        let policy = self.publish_policy(carried, &|warning| console.warn(warning));
        let outcome = self.set_up(&console).and_then(|setup| {
            let fetch =
                || Snapshot::fetch(&setup.config, &setup.maps, &self.copies(&setup), &console);
            self.write(&setup, carried, &console, &fetch)
                .and_then(|()| self.note_policy(&setup, policy))
        });
        self.audit(console, &outcome);
        outcome
    }

    /// It needs neither the directory nor the configuration.
    pub fn publish_policy(&self, carried: &mut Carried, warn: &dyn Fn(&str)) -> Result<()> {
        let Some(folder) = &self.feed.policy else { return Ok(()) };
        self.open_feed(&mut carried.feed)?;
        let published = carried
            .feed
            .iter_mut()
            .try_for_each(|feed| publish_policy(feed, folder, self.dry_run, warn));
        // The sync may well fail too, and then its own error is what it ends with.
        published.inspect_err(|error| warn(&format!("the policy is not published: {error:#}")))
    }

    /// A faulty item holds up no revocation, but fails the run once the maps are out.
    pub fn note_policy(&self, setup: &Setup, published: Result<()>) -> Result<()> {
        published.context("the maps are synced, but the policy is not published").inspect_err(
            |error| {
                if !self.dry_run {
                    // The error itself is what this run reports.
                    let _ = self.recorder(setup).record(Err(error));
                }
            },
        )
    }

    pub fn copies<'s>(&self, setup: &'s Setup) -> Copies<'s> {
        let folder = setup.synced().find_map(|target| target.timestamps.as_deref());
        Copies { folder, are_read: !self.full, are_written: !self.dry_run }
    }

    fn open_feed(&self, feed: &mut Option<Feed<'static>>) -> Result<()> {
        if feed.is_none() {
            *feed = self.feed.open()?;
        }
        Ok(())
    }

    pub fn set_up(&self, console: &Console) -> Result<Setup> {
        let config =
            self.read_config(console).inspect_err(|error| self.record_unread_config(error))?;
        let maps = config.maps(self.maps)?;
        Ok(Setup { targets: targets(&config, &maps)?, config, maps })
    }

    /// Takes the lock, reads, writes, and records how that went.
    pub fn write(
        &self,
        setup: &Setup,
        carried: &mut Carried,
        console: &Console,
        read: &dyn Fn() -> Result<Snapshot>,
    ) -> Result<()> {
        let recorder = self.recorder(setup);
        let mut sync = || self.sync(setup, carried, console, read);
        if self.dry_run {
            return sync().map(drop);
        }
        let (_lock, result) = match self.lock(setup) {
            Ok(lock) => (
                Some(lock),
                start_running(&recorder, &setup.config, &self.shutdown).and_then(|()| sync()),
            ),
            // The run that has the lock records its own outcome.
            Err(error) if error.is::<Locked>() => return Err(error),
            Err(error) => (None, Err(error)),
        };
        let recorded = recorder.record(result.as_ref());
        self.shutdown.markers().drain(..).for_each(|sign| sign.end(recorded.is_ok()));
        let hidings = setup
            .synced()
            .filter_map(|it| HiddenMap::of(&MapFile::new(it.map, Places::File(&it.path))));
        hidings
            .filter(|hiding| hiding.is_fault)
            .for_each(|hiding| console.warn(&hiding.describe()));
        result.and(recorded)
    }

    /// Says that the directory was still the same at `read_at`. It cannot, and gives false, unless
    /// the feed is as the last run left it.
    pub fn renew(&self, setup: &Setup, carried: &mut Carried, read_at: u64) -> Result<bool> {
        let (_lock, files) = (self.lock(setup)?, setup.files(&warning)?);
        let Some(skipped) = &carried.skipped else { return Ok(false) };
        let mut renew = || {
            let is_renewed = carried.feed.as_mut().map_or(Ok(true), |feed| feed.renew(read_at))?;
            let success = is_renewed.then(|| Success { read_at, skipped: skipped.clone() });
            success.map(|success| files.renew().map(|()| success)).transpose()
        };
        let Some(result) = renew().transpose() else { return Ok(false) };
        let recorded = self.recorder(setup).record(result.as_ref());
        result.and(recorded).map(|()| true)
    }

    pub fn recorder<'s>(&'s self, setup: &'s Setup) -> Recorder<'s> {
        Recorder {
            config: &self.config,
            maps: setup.synced().map(|target| (target.map, folder_of(&target.path))).collect(),
            is_of_all_maps: self.maps.is_empty(),
        }
    }

    pub fn audit(&self, console: Console, outcome: &Result<()>) {
        let changes = console.finish();
        if !self.dry_run {
            audit::record(&self.verb(), &changes, outcome);
        }
    }

    pub fn audit_failure(&self, error: &anyhow::Error) {
        audit::record::<()>(&self.verb(), &[], &Err(anyhow::anyhow!("{error:#}")));
    }

    fn verb(&self) -> String {
        let to = self.publish.as_ref().map(|(_, layout)| format!(" --publish {}", layout.prefix));
        format!("sync{}{}", to.unwrap_or_default(), self.feed.flag())
    }

    fn lock(&self, setup: &Setup) -> Result<fs::File> {
        lock::take_pid_file(setup.config.settings(Map::Passwd).get("lockfile"), self.force_lock)
    }

    /// Fails for every fault that is the configuration's, and not the command line's.
    fn read_config(&self, console: &Console) -> Result<Config, ConfigError> {
        let config = Config::read(&self.config)?;
        config.warnings.iter().for_each(|warning| console.warn(warning));
        if self.maps.is_empty() {
            let checked = config.maps(&[]).and_then(|maps| targets(&config, &maps));
            checked.map_err(|cause| config.error(cause))?;
        }
        Ok(config)
    }

    fn record_unread_config(&self, ConfigError { cause, folders: named }: &ConfigError) {
        let standard = Places::Standard
            .texts(Map::Passwd)
            .map(|place| folder_of(&place.to_path_buf()).to_owned());
        let folders = named.iter().cloned().chain(standard).chain(variable_folder());
        for folder in folders.filter(|_| !self.dry_run) {
            let is_likely = |has_run| {
                named.contains(&folder) || (has_run && self.config == Path::new(DEFAULT_CONFIG))
            };
            // The error itself is what this run reports.
            let _ = outcome::record_unread_config(
                &folder,
                &self.config,
                is_likely,
                &format!("{cause:#}"),
            );
        }
    }

    fn sync(
        &self,
        setup: &Setup,
        carried: &mut Carried,
        console: &Console,
        read: &dyn Fn() -> Result<Snapshot>,
    ) -> Result<Success> {
        carried.start_from_the_files(setup)?;
        let (Setup { config, maps, .. }, Carried { feed, recent, stamps, skipped }) =
            (setup, carried);
        let warn = |warning: &str| console.warn(warning);
        let mut files = setup.files(&warn)?;
        let of_etc = |map: Map| Some((map, fs::read(Path::new("/etc").join(map.name())).ok()?));
        let local: Texts = [Map::Passwd, Map::Group].into_iter().filter_map(of_etc).collect();
        let &Self { force_write, allow_removed, dry_run, .. } = self;
        let run = Run {
            config,
            maps,
            local: &local,
            force_write,
            allow_removed,
            dry_run,
            visudo: &sudoers::check_for_this_sudo,
            progress: console,
            write_lock: &self.shutdown.write_lock,
        };
        *skipped = None;
        self.open_feed(feed)?;
        let mut secrets = self.publish.clone().map(|(connection, layout)| {
            Secrets::new(connection, layout, maps.clone(), &warn).with_state()
        });
        // The feed is the quicker, and so goes first.
        let mut others: Vec<&mut dyn Destination> = Vec::new();
        if let Some(feed) = feed {
            feed.force = force_write;
            others.push(feed);
        }
        others.extend(secrets.iter_mut().map(|secrets| secrets as &mut dyn Destination));

        let reading = read()?;
        let read_at = reading.read_at;
        let synced = run.sync(reading, recent, &mut files, &mut others);
        feed.iter().for_each(say_published);
        secrets.iter().for_each(|secrets| say_stored(&secrets.stored, dry_run));
        *stamps = files.stamps();
        let Synced { skipped: counts, failure } = synced?;
        let success = Success { read_at, skipped: skipped.insert(counts).clone() };
        if self.maps.is_empty() && !dry_run {
            sync::remove_dropped(config.ledger_folder()?, &self.config, maps, &warn)?;
        }
        failure.map_or(Ok(success), Err)
    }
}

impl Setup {
    fn synced(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| self.maps.contains(&target.map))
    }

    fn files<'a>(&'a self, warn: &'a dyn Fn(&str)) -> Result<LocalFiles<'a>> {
        Ok(LocalFiles::new(&self.targets, self.config.ledger_folder()?, warn))
    }
}

fn start_running(recorder: &Recorder<'_>, config: &Config, shutdown: &Shutdown) -> Result<()> {
    for folder in recorder.folders() {
        let sign = Running::start(folder, config.time_limit()?)?;
        shutdown.markers().push(sign);
    }
    Ok(())
}

/// The maps that the run leaves alone are among them: they tell who holds what, and must keep
/// nothing of a user who leaves passwd.
fn targets(config: &Config, maps: &[Map]) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for map in Map::ALL.into_iter().filter(|map| map.about().is_synced) {
        let settings = config.settings(map);
        if maps.contains(&map) {
            let has_local_master = settings.switch("files_local_automount_master", false)?;
            targets.push(Target {
                layout: (map == Map::Automount).then(|| automount::Layout {
                    suffix: settings.suffix().into(),
                    has_local_master,
                }),
                map,
                path: settings.path()?,
                timestamps: Some(settings.required("timestamp_dir")?.into()),
            });
        } else if config.has_map(map) || matches!(map, Map::Passwd | Map::Sshkey) {
            targets.extend(settings.path().ok().map(|path| Target {
                map,
                path,
                timestamps: None,
                layout: None,
            }));
        }
    }
    Ok(targets)
}
