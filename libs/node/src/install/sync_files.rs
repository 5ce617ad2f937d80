//! The files around a sync's maps: its lock, its markers, and the record of how it ended.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use nsscache_common::{Map, MapFile, Place, Places, Stamp, shown};
use nsscache_generation::Texts;

use super::sync::Target;
use crate::fs::space::keep_reserve;
use crate::fs::{FileAccess, folder_of, read_if_present, replace};
use crate::health::HiddenMap;
use crate::state::LEDGER;
use crate::state::lock::{self, Locked};
use crate::state::outcome::{self, Recorder, Success};
use crate::state::running::Running;

const LOCK_ATTEMPTS: usize = 600;
const LOCK_PAUSE: Duration = Duration::from_millis(100);

pub struct SyncFiles {
    pub config: PathBuf,
    pub targets: Vec<Target>,
    pub lock_file: Option<String>,
    pub is_of_all_maps: bool,
}

impl SyncFiles {
    /// Calls `sync` under the lock, and records how it ends.
    pub fn run_locked(
        &self,
        force_lock: bool,
        time_limit: Result<Duration>,
        markers: &Markers,
        warn: &dyn Fn(&str),
        sync: impl FnOnce() -> Result<Success>,
    ) -> Result<()> {
        let recorder = self.recorder();
        let (_lock, result) = match self.lock(force_lock) {
            Ok(lock) => {
                let marked = time_limit.and_then(|limit| markers.start(&recorder, limit));
                (Some(lock), marked.and_then(|()| sync()))
            }
            // The run that has the lock records its own outcome.
            Err(error) if error.is::<Locked>() => return Err(error),
            Err(error) => (None, Err(error)),
        };
        let recorded = recorder.record(result.as_ref());
        drop(markers.end(recorded.is_ok()));
        let texts = self.synced().map(|it| MapFile::new(it.map, Places::File(&it.path)));
        let hidden = texts.filter_map(|text| HiddenMap::of(&text)).filter(|it| it.is_fault);
        hidden.for_each(|hidden| warn(&hidden.describe()));
        self.recorder().folders().into_iter().for_each(keep_reserve);
        result.and_then(Success::into_result).and(recorded)
    }

    pub fn lock(&self, by_force: bool) -> Result<File> {
        lock::take_pid_file(self.lock_file.as_deref(), by_force)
    }

    /// Waits for a sync that is under way.
    pub fn wait_for_lock(&self) -> Result<File> {
        let mut attempts =
            (0..LOCK_ATTEMPTS).map(|_| self.lock(false).inspect_err(|_| sleep(LOCK_PAUSE)));
        attempts
            .find(|it| !it.as_ref().is_err_and(Error::is::<Locked>))
            .unwrap_or_else(|| self.lock(false))
    }

    /// `edit` gets the ledger in `folder`, and the names map.
    pub fn edit_ledger(
        &self,
        folder: &Path,
        edit: impl FnOnce(&[u8], &[u8]) -> Result<Vec<u8>>,
    ) -> Result<()> {
        let _lock = self.wait_for_lock()?;
        let path = LEDGER.at(folder).path;
        let text = read_if_present(&path)?.with_context(|| {
            format!("there is no {}; `sync --release` needs none", shown(&path))
        })?;
        let names =
            read_if_present(&Place::text(folder, Map::Names).to_path_buf())?.unwrap_or_default();
        replace(&path, &edit(&text, &names)?, &FileAccess::at(&path)?).with_context(|| shown(&path))
    }

    pub fn recorder(&self) -> Recorder<'_> {
        let maps = self.synced().map(|target| (target.map, folder_of(&target.path))).collect();
        Recorder { config: &self.config, maps, is_of_all_maps: self.is_of_all_maps }
    }

    /// The run's own error matters more than a failure to record it.
    pub fn record_failure(&self, error: &Error) {
        let _ = self.recorder().record(Err(error));
    }

    /// The result stays the same for as long as nobody touches the texts or the ledger.
    pub fn stamps(&self) -> Vec<Option<Stamp>> {
        let ledger = self
            .targets
            .first()
            .map(|it| LEDGER.at(folder_of(&it.path)).path)
            .filter(|it| it.exists());
        self.targets
            .iter()
            .map(|it| &it.path)
            .chain(&ledger)
            .map(|it| Stamp::of_path(it).ok())
            .collect()
    }

    fn synced(&self) -> impl Iterator<Item = &Target> {
        self.targets.iter().filter(|target| target.timestamps.is_some())
    }
}

/// The markers of the sync that is under way, which another thread may have to end.
#[derive(Default)]
pub struct Markers(Mutex<Vec<Running>>);

impl Markers {
    /// No marker is added for as long as the result is kept.
    pub fn end(&self, is_recorded: bool) -> MutexGuard<'_, Vec<Running>> {
        let mut markers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        markers.drain(..).for_each(|marker| marker.end(is_recorded));
        markers
    }

    fn start(&self, recorder: &Recorder<'_>, time_limit: Duration) -> Result<()> {
        for folder in recorder.folders() {
            let marker = Running::start(folder, time_limit)?;
            self.0.lock().unwrap_or_else(PoisonError::into_inner).push(marker);
        }
        Ok(())
    }
}

/// Records that `config` could not be read, in each folder that it may be the configuration of:
/// those `named` in it, the standard ones, and that of `$NSSCACHE_DIR`.
pub fn record_unread_config(
    config: &Path,
    is_default: bool,
    named: &[PathBuf],
    by_variable: Option<PathBuf>,
    error: &Error,
) {
    let standard = Places::Standard.texts(Map::Passwd);
    let standard = standard.map(|text| folder_of(&text.to_path_buf()).to_owned());
    for folder in named.iter().cloned().chain(standard).chain(by_variable) {
        let has_run = outcome::read(&folder).is_ok_and(|outcomes| !outcomes.is_empty());
        let is_likely = named.contains(&folder) || (has_run && is_default);
        outcome::record_unread_config(&folder, config, is_likely, &format!("{error:#}"));
    }
}

/// This machine's `/etc/passwd` and `/etc/group`, as far as they can be read.
pub fn local_accounts() -> Texts {
    let read = |map: Map| Some((map, fs::read(Path::new("/etc").join(map.name())).ok()?.into()));
    [Map::Passwd, Map::Group].into_iter().filter_map(read).collect()
}

/// It is empty if there is none.
pub fn ledger_in(folder: &Path) -> Result<Vec<u8>> {
    Ok(LEDGER.at(folder).read()?.unwrap_or_default())
}
