//! The maps and files that the configuration and the command line name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use nsscache_common::Map;
use nsscache_node::install::derived::automount::Layout;
use nsscache_node::install::sync::{LocalFiles, Target};
use nsscache_node::install::sync_files::{SyncFiles, record_unread_config};
use nsscache_node::state::StateFile;
use nsscache_node::state::history::History;
use nsscache_sync::config::{Config, ConfigError};
use nsscache_sync::{Downloads, Progress, Sources};

use super::args::Args;
use crate::flags::{DEFAULT_CONFIG, variable_folder};

pub struct Setup {
    pub config: Config,
    pub maps: Vec<Map>,
    pub files: SyncFiles,
    downloads: Arc<dyn Downloads>,
}

impl Setup {
    pub fn read(path: &Path, args: &Args, progress: &dyn Progress) -> Result<Self> {
        let config = read_config(path, args, progress).inspect_err(|error| {
            if !args.dry_run {
                let (is_default, other) = (path == Path::new(DEFAULT_CONFIG), variable_folder());
                record_unread_config(path, is_default, &error.folders, other, &error.cause);
            }
        })?;
        let maps = config.maps(&args.map)?;
        let files = SyncFiles {
            config: path.into(),
            targets: targets(&config, &maps)?,
            lock_file: config.settings(Map::Passwd).get("lockfile").map(String::from),
            is_of_all_maps: args.map.is_empty(),
        };
        let folder = files.targets.iter().find_map(|target| target.timestamps.clone());
        let downloads =
            Arc::new(Copies { folder, are_read: !args.full, are_written: !args.dry_run });
        Ok(Self { config, maps, files, downloads })
    }

    pub fn sources(&self) -> Sources<'_> {
        Sources { config: &self.config, maps: &self.maps, downloads: &self.downloads }
    }

    pub fn history(&self) -> Result<History> {
        let settings = self.config.settings(Map::Passwd);
        let days = settings.number("history_days")?.unwrap_or(90);
        let max_bytes = settings.number("history_max_bytes")?.unwrap_or(256 << 20);
        Ok(History::new(Path::new(settings.required("timestamp_dir")?), days, max_bytes))
    }

    pub fn destination<'s>(&'s self, warn: &'s dyn Fn(&str)) -> Result<LocalFiles<'s>> {
        Ok(LocalFiles::new(&self.files.targets, self.config.ledger_folder()?, warn))
    }
}

/// The copies of the files that sources have sent. They lie beside nsscache's timestamps.
struct Copies {
    folder: Option<PathBuf>,
    are_read: bool,
    are_written: bool,
}

impl Downloads for Copies {
    fn read(&self, name: &str) -> Option<Vec<u8>> {
        StateFile::download(self.folder.as_ref().filter(|_| self.are_read)?, name).read().ok()?
    }

    fn write(&self, name: &str, content: &[u8]) -> Result<()> {
        let folder = self.folder.as_ref().filter(|_| self.are_written);
        folder.map_or(Ok(()), |folder| StateFile::download(folder, name).write_if_room(content))
    }
}

/// Fails for every fault that is the configuration's, and for none that is the command line's.
fn read_config(path: &Path, args: &Args, progress: &dyn Progress) -> Result<Config, ConfigError> {
    let config = Config::read(path)?;
    config.warnings.iter().for_each(|warning| progress.warn(warning));
    nsscache_sync::report_keys_without_effect(&config, progress);
    if args.map.is_empty() {
        let checked = config.maps(&[]).and_then(|maps| targets(&config, &maps));
        checked.map_err(|cause| config.error(cause))?;
    }
    Ok(config)
}

/// The maps that the run leaves alone are targets too: they tell who has which name and id, and
/// must keep nothing of a user who leaves passwd.
fn targets(config: &Config, maps: &[Map]) -> Result<Vec<Target>> {
    let mut targets = Vec::new();
    for map in Map::ALL.into_iter().filter(|map| map.about().is_synced) {
        let settings = config.settings(map);
        if maps.contains(&map) {
            let has_local_master = settings.switch("files_local_automount_master", false)?;
            let layout = (map == Map::Automount)
                .then(|| Layout { suffix: settings.suffix().into(), has_local_master });
            let (path, timestamps) = (settings.path()?, settings.required("timestamp_dir")?);
            targets.push(Target { map, path, timestamps: Some(timestamps.into()), layout });
        } else if (config.has_map(map) || matches!(map, Map::Passwd | Map::Sshkey))
            && let Ok(path) = settings.path()
        {
            targets.push(Target { map, path, timestamps: None, layout: None });
        }
    }
    Ok(targets)
}
