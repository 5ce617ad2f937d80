//! Handing one run of the sync its configuration, lock and destinations, and noting how it ends.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use nsscache_common::{Map, MapFile, Places};
use nsscache_delivery::kubernetes::{Connection, Layout, Secrets};
use nsscache_generation::{Destination, Texts};
use nsscache_node::maps::files::{Files, Target};
use nsscache_node::maps::health::Hiding;
use nsscache_node::maps::lock::{self, Locked};
use nsscache_node::maps::outcome::{self, Recorder};
use nsscache_node::maps::running::Running;
use nsscache_node::replace::folder_of;
use nsscache_sync::config::Config;
use nsscache_sync::{Progress, Run};

use crate::audit;
use crate::console::{Console, Detail};
use crate::flags::{DEFAULT_CONFIG, variable_folder};
use crate::output::{say_stored, warning};

/// The signs of the run that is under way, where a stop by signal can find them.
pub static RUNNING: Mutex<Vec<Running>> = Mutex::new(Vec::new());

#[derive(Default)]
pub struct Request<'a> {
    pub config: PathBuf,
    pub maps: &'a [String],
    pub force_write: bool,
    pub force_lock: bool,
    pub allow_removed: usize,
    pub dry_run: bool,
    pub detail: Detail,
    pub publish: Option<(Connection, Layout)>,
}

impl Request<'_> {
    pub fn run(&self) -> Result<()> {
        let console = Console::new(self.detail);
        let outcome = self.run_and_record(&console);
        let changes = console.finish();
        if !self.dry_run {
            let to =
                self.publish.as_ref().map(|(_, layout)| format!(" --publish {}", layout.prefix));
            audit::record(&format!("sync{}", to.unwrap_or_default()), &changes, &outcome);
        }
        outcome
    }

    fn run_and_record(&self, console: &Console) -> Result<()> {
        let config =
            self.read_config(console).inspect_err(|error| self.record_unread_config(error))?;
        let maps = config.maps(self.maps)?;
        let targets = targets(&config, &maps)?;
        let synced = targets.iter().filter(|target| maps.contains(&target.map));
        let recorder = Recorder {
            config: &self.config,
            maps: synced.clone().map(|target| (target.map, folder_of(&target.path))).collect(),
            is_of_all_maps: self.maps.is_empty(),
        };
        let sync = || self.sync(&config, &maps, &targets, console);
        if self.dry_run {
            return sync().map(drop);
        }
        let (_lock, result) =
            match lock::take(config.settings(Map::Passwd).get("lockfile"), self.force_lock) {
                Ok(lock) => (Some(lock), start_running(&recorder, &config).and_then(|()| sync())),
                // The run that has the lock records its own outcome.
                Err(error) if error.is::<Locked>() => return Err(error),
                Err(error) => (None, Err(error)),
            };
        let recorded = recorder.record(result.as_ref());
        let signs = RUNNING.lock().map(|mut signs| std::mem::take(&mut *signs)).unwrap_or_default();
        signs.into_iter().for_each(|sign| sign.end(recorded.is_ok()));
        let hidings =
            synced.filter_map(|it| Hiding::of(&MapFile::new(it.map, Places::File(&it.path))));
        hidings.filter(|hiding| hiding.is_fault).for_each(|hiding| warning(&hiding.describe()));
        result.and(recorded)
    }

    /// Fails for every fault that is the configuration's, and not the command line's.
    fn read_config(&self, console: &Console) -> Result<Config> {
        let config = Config::read(&self.config)?;
        config.warnings.iter().for_each(|warning| console.warn(warning));
        if self.maps.is_empty() {
            targets(&config, &config.maps(&[])?)?;
        }
        Ok(config)
    }

    fn record_unread_config(&self, error: &anyhow::Error) {
        let named = Config::folders_in(&self.config);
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
                &format!("{error:#}"),
            );
        }
    }

    fn sync(
        &self,
        config: &Config,
        maps: &[Map],
        targets: &[Target],
        console: &Console,
    ) -> Result<BTreeMap<Map, usize>> {
        let warn = |warning: &str| console.warn(warning);
        let mut files = Files::new(targets, config.ledger_folder()?, &warn);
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
            progress: console,
        };
        let Some((connection, layout)) = self.publish.clone() else {
            return run.sync(&mut files, &mut []);
        };
        let mut secrets = Secrets::new(connection, layout, maps.into(), &warn).with_state();
        let synced = run.sync(&mut files, &mut [&mut secrets as &mut dyn Destination]);
        say_stored(&secrets.stored, dry_run);
        synced
    }
}

fn start_running(recorder: &Recorder<'_>, config: &Config) -> Result<()> {
    for folder in recorder.folders() {
        let sign = Running::start(folder, config.time_limit()?)?;
        RUNNING.lock().unwrap_or_else(PoisonError::into_inner).push(sign);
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
            targets.push(Target {
                map,
                path: settings.path()?,
                timestamps: Some(settings.required("timestamp_dir")?.into()),
            });
        } else if config.has_map(map) || matches!(map, Map::Passwd | Map::Sshkey) {
            targets.extend(settings.path().ok().map(|path| Target { map, path, timestamps: None }));
        }
    }
    Ok(targets)
}
