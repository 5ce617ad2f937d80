//! This machine's files as a destination of the sync.

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Error, Result};
use nix::unistd::geteuid;
use nsscache_common::{Map, MapFile, Place, Places, shown};
use nsscache_generation::{Contents, Destination, OldLists, Text, Texts, Update};

use super::derived::Derived;
use super::derived::automount::Layout;
use super::indexer::Indexer;
use super::installer::{Installer, TextFile};
use crate::Warnings;
use crate::fs::{
    Draft, FileAccess, create_folder, folder_of, read_if_present, remove_if_present,
    remove_stale_drafts,
};
use crate::state::{LEDGER, StateFile, outcome, running, timestamps};
use crate::system::nscd;

/// Where one map goes.
pub struct Target {
    pub map: Map,
    pub path: PathBuf,
    /// The folder of nsscache's timestamps, or `None` for a map that this run is not about.
    pub timestamps: Option<PathBuf>,
    /// Only automount has a layout.
    pub layout: Option<Layout>,
}

pub struct LocalFiles<'a> {
    targets: &'a [Target],
    ledger_folder: &'a Path,
    warn: &'a dyn Fn(&str),
    /// The texts and the ledger that the files are known to have, so that they need not be read.
    pub known: Option<(Texts, Text)>,
    started: SystemTime,
    changed: Vec<Map>,
    /// Why the timestamps could not be written. They may be on another disk, and hold up no map.
    unstamped: Option<Error>,
}

impl<'a> LocalFiles<'a> {
    pub fn new(targets: &'a [Target], ledger_folder: &'a Path, warn: &'a dyn Fn(&str)) -> Self {
        Self {
            targets,
            ledger_folder,
            warn,
            known: None,
            started: SystemTime::now(),
            changed: Vec::new(),
            unstamped: None,
        }
    }

    /// Tells nsscache's timestamps that the maps are still as the directory has them.
    pub fn renew(&self) -> Result<()> {
        self.timestamp_drafts(|_| false)?.into_iter().try_for_each(Draft::put_in_place)
    }

    fn timestamp_drafts(&self, is_changed: impl Fn(Map) -> bool) -> Result<Vec<Draft>> {
        let mut drafts = Vec::new();
        for target in self.targets {
            let Some(folder) = &target.timestamps else { continue };
            let is_changed = is_changed(target.map);
            drafts.extend(timestamps::drafts(folder, target.map, self.started, is_changed)?);
        }
        Ok(drafts)
    }
}

impl Destination for LocalFiles<'_> {
    fn read(&mut self) -> Result<Contents> {
        let ledger = LEDGER.at(self.ledger_folder);
        let mut current = Contents { ledger_place: shown(&ledger.path), ..Contents::default() };
        let (texts, known_ledger) = self.known.take().unzip();
        current.texts = texts.unwrap_or_default();
        for Target { map, path, .. } in self.targets {
            if !current.texts.contains_key(map) {
                current.texts.extend(read_if_present(path)?.map(|text| (*map, text.into())));
            }
        }
        let outcomes = outcome::read(self.ledger_folder).unwrap_or_default();
        current.read_at = outcomes.values().filter_map(|outcome| outcome.last_success).min();
        current.ledger =
            if known_ledger.is_some() { known_ledger } else { ledger.read()?.map(Text::from) };
        current.old_lists =
            OldLists::read(|name| StateFile::old_list(self.ledger_folder, name).read())?;
        Ok(current)
    }

    /// There is nothing to check again, since the sync's lock keeps other writers away.
    fn write(&mut self, Update { current, new, dry_run, .. }: Update<'_>) -> Result<()> {
        if dry_run {
            return Ok(());
        }
        let written = self.targets.iter().filter(|target| new.texts.contains_key(&target.map));
        written.clone().try_for_each(|target| create_folder(target.folder()))?;
        let files: Vec<_> = written.map(Target::text_file).collect();
        let ledger = LEDGER.at(self.ledger_folder);
        remove_stale_drafts(&ledger.path);
        let ledger = current.due_ledger(new).map(|text| ledger.draft(text)).transpose()?;

        let mut installer = Installer::prepare(&files, &current.texts, &new.texts)?;
        // With the ledger after the maps, a crash could lose for good who has left.
        installer.state_before = ledger;
        match self.timestamp_drafts(|map| installer.writes(map)) {
            Ok(drafts) => installer.state_after = drafts,
            Err(error) => self.unstamped = Some(error),
        }
        self.changed = installer.commit()?;
        for name in current.old_lists.names().filter(|_| new.ledger.is_some()) {
            remove_if_present(&StateFile::old_list(self.ledger_folder, name).path)?;
        }
        Ok(())
    }

    /// Flushes nscd, and brings the derived files and the indexes up to date.
    fn finish(&mut self) -> Result<()> {
        let is_changed = |target: &Target| self.changed.contains(&target.map);
        let synced = self.targets.iter().filter(|it| it.timestamps.is_some() || is_changed(it));
        let flushed = (synced.clone())
            .filter(|target| is_changed(target) || running::has_last_run_failed(target.folder()))
            .try_for_each(|target| nscd::flush(target.map));
        let derived: Vec<_> = synced.clone().map(|it| it.update_derived(self.warn)).collect();
        let indexed: Vec<_> = synced.filter_map(Target::indexed_file).collect();
        Indexer::default().update_all(&indexed, self.warn)?;
        let stamped = self.unstamped.take().map_or(Ok(()), Err);
        flushed
            .and(derived.into_iter().collect::<Result<()>>())
            .and(stamped)
            .context("the maps are written")
    }
}

/// Removes the maps that earlier runs of `config` wrote and that are not among `maps` now, since they
/// would go on granting what the directory has ended. The maps that nsscache knows stay, as with it.
pub fn remove_dropped(
    folder: &Path,
    config: &Path,
    maps: &[Map],
    warn: &dyn Fn(&str),
) -> Result<()> {
    for map in [Map::Sudoers, Map::Subuid, Map::Subgid, Map::Origin] {
        if !maps.contains(&map) && outcome::has_written(folder, config, map) {
            TextFile::in_folder(folder, map).remove()?;
            Derived::of(map, folder).map_or(Ok(()), |derived| derived.update(&Warnings(warn)))?;
        }
    }
    Ok(())
}

impl Target {
    fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    /// The owner and mode follow `/etc/<map>`, as with nsscache, but shadow is never open to all.
    fn text_file(&self) -> TextFile {
        let model = FileAccess::at(Path::new("/etc").join(self.map.name())).ok();
        let mut access = model
            .filter(|_| geteuid().is_root())
            .unwrap_or(FileAccess::of_caller(self.map.about().mode));
        access.mode = access.mode & if self.map.is_secret() { 0o640 } else { 0o664 } | 0o400;
        TextFile { map: self.map, path: self.path.clone(), access }
    }

    /// A text gets an index only under the one name that the module reads.
    fn indexed_file(&self) -> Option<MapFile<'_>> {
        let file = MapFile::new(self.map, Places::Folder(self.folder())).even_untrusted();
        (self.path == Place::text(self.folder(), self.map).to_path_buf()).then_some(file)
    }

    fn update_derived(&self, warn: &dyn Fn(&str)) -> Result<()> {
        let Some(mut derived) = Derived::of(self.map, self.folder()) else { return Ok(()) };
        derived.layout = self.layout.as_ref();
        derived.update(&Warnings(warn))
    }
}
