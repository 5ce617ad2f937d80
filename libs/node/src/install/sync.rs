//! This machine's files as a destination: the texts are put in place, all of them or none.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use nsscache_common::{Map, MapFile, Place, Places, Stamp, shown};
use nsscache_generation::{Contents, Destination, Generation, OldLists, Recheck};

use super::derived::Derived;
use super::derived::automount::Layout;
use super::generation::{self, Spot};
use super::indexer::Indexer;
use super::parts::remove_map;
use crate::Warnings;
use crate::fs::FileAccess;
use crate::fs::{
    Draft, create_folder, folder_of, read_if_present, remove_if_present, remove_stale_drafts,
};
use crate::state::names::{ledger_file, timestamp_file};
use crate::state::outcome;
use crate::system::nscd;

/// Where one map goes.
pub struct Target {
    pub map: Map,
    pub path: PathBuf,
    /// The folder of nsscache's timestamps, or `None` for a map that this run is not about.
    pub timestamps: Option<PathBuf>,
    /// For automount.
    pub layout: Option<Layout>,
}

pub struct SyncInstaller<'a> {
    targets: &'a [Target],
    ledger_folder: &'a Path,
    warn: &'a dyn Fn(&str),
    started: SystemTime,
    changed: Vec<Map>,
}

fn state_file(folder: &Path, key: &str) -> PathBuf {
    folder.join(format!(".nsscache-{key}"))
}

impl<'a> SyncInstaller<'a> {
    pub fn new(targets: &'a [Target], ledger_folder: &'a Path, warn: &'a dyn Fn(&str)) -> Self {
        Self { targets, ledger_folder, warn, started: SystemTime::now(), changed: Vec::new() }
    }

    /// Tells nsscache's timestamps that the maps are still as the directory has them.
    pub fn renew(&self) -> Result<()> {
        self.timestamp_drafts(&[])?.into_iter().try_for_each(Draft::put_in_place)
    }

    /// Stays the same for as long as nobody touches the texts.
    pub fn stamps(&self) -> Vec<Option<Stamp>> {
        self.targets.iter().map(|target| Stamp::at(Place::file(&target.path)).ok()).collect()
    }

    fn timestamp_drafts(&self, due: &[Map]) -> Result<Vec<Draft>> {
        let time = format!("{}\n", humantime::format_rfc3339_seconds(self.started));
        let mut drafts = Vec::new();
        for Target { map, timestamps, .. } in self.targets {
            let Some(folder) = timestamps else { continue };
            create_folder(folder).with_context(|| shown(folder))?;
            let [update, modify] =
                ["update", "modify"].map(|kind| timestamp_file(folder, *map, kind));
            [&update, &modify].into_iter().for_each(|path| remove_stale_drafts(path));
            let is_modified = due.contains(map) || !modify.exists();
            for path in [update].into_iter().chain(is_modified.then_some(modify)) {
                drafts.push(public_draft(&path, time.as_bytes())?);
            }
        }
        Ok(drafts)
    }
}

impl Destination for SyncInstaller<'_> {
    fn read(&mut self) -> Result<Contents> {
        let mut held = Contents {
            ledger_place: shown(&ledger_file(self.ledger_folder)),
            ..Contents::default()
        };
        for Target { map, path, .. } in self.targets {
            held.texts.extend(read_if_present(path)?.map(|text| (*map, text)));
        }
        let outcomes = outcome::read(self.ledger_folder).unwrap_or_default();
        held.read_at = outcomes.values().filter_map(|outcome| outcome.last_success).min();
        held.ledger = read_if_present(&ledger_file(self.ledger_folder))?;
        held.old_lists =
            OldLists::read(|name| read_if_present(&state_file(self.ledger_folder, name)))?;
        Ok(held)
    }

    /// Writes every draft before it renames any. The lock keeps rivals away.
    fn write(
        &mut self,
        held: &Contents,
        new: &Generation,
        _: Recheck<'_>,
        dry_run: bool,
    ) -> Result<()> {
        if dry_run {
            return Ok(());
        }
        let written = self.targets.iter().filter(|target| new.texts.contains_key(&target.map));
        for folder in written.clone().map(Target::folder).chain([self.ledger_folder]) {
            create_folder(folder).with_context(|| shown(folder))?;
        }
        // Before the maps, or a crash could lose for good who has left.
        let ledger = ledger_file(self.ledger_folder);
        remove_stale_drafts(&ledger);
        let mut drafts =
            Vec::from_iter(held.due_ledger(new).map(|it| public_draft(&ledger, it)).transpose()?);
        let spots: Vec<_> = written.clone().map(Target::spot).collect();
        let (due, of_maps): (Vec<_>, Vec<_>) =
            generation::write(&spots, &held.texts, &new.texts)?.into_iter().unzip();
        drafts.extend(of_maps.into_iter().chain(self.timestamp_drafts(&due)?));

        written
            .filter(|target| due.contains(&target.map))
            .for_each(|target| remove_nsscaches_indexes(&target.path));
        drafts.into_iter().try_for_each(Draft::put_in_place)?;
        self.changed = due;
        for name in held.old_lists.names().filter(|_| new.ledger.is_some()) {
            remove_if_present(&state_file(self.ledger_folder, name))?;
        }
        Ok(())
    }

    /// Flushes nscd, and brings the indexes and what else follows from the maps up to date.
    fn finish(&mut self) -> Result<()> {
        let is_changed = |target: &Target| self.changed.contains(&target.map);
        let ours = self.targets.iter().filter(|it| it.timestamps.is_some() || is_changed(it));
        // The last run may have died before its flush, or failed at it.
        let has_failed = |target: &Target| outcome::has_failed(target.folder());
        let mut stale = ours.clone().filter(|target| is_changed(target) || has_failed(target));
        let flushed = stale.try_for_each(|target| nscd::flush(target.map));
        let derive = |target: &Target| {
            let Some(mut derived) = Derived::of(target.map, target.folder()) else { return Ok(()) };
            derived.layout = target.layout.as_ref();
            derived.update(&Warnings(self.warn))
        };
        let derived: Vec<_> = ours.clone().map(derive).collect();
        let files = ours.filter(|target| target.is_indexed());
        let files: Vec<_> = files
            .map(|it| MapFile::new(it.map, Places::Folder(it.folder())).even_untrusted())
            .collect();
        Indexer::default().update_all(&files, self.warn)?;
        flushed.and(derived.into_iter().collect()).context("the maps are written")
    }
}

/// Removes those maps of `config`'s earlier runs that are not among `maps` now, and that would go on
/// granting what the directory has long ended. The maps that nsscache knows stay, as they do with it.
pub fn remove_dropped(
    folder: &Path,
    config: &Path,
    maps: &[Map],
    warn: &dyn Fn(&str),
) -> Result<()> {
    let ours = [Map::Sudoers, Map::Subuid, Map::Subgid, Map::Origin];
    for map in ours
        .into_iter()
        .filter(|map| !maps.contains(map) && outcome::has_written(folder, config, *map))
    {
        remove_map(folder, map)?;
        Derived::of(map, folder).iter().try_for_each(|derived| derived.update(&Warnings(warn)))?;
    }
    Ok(())
}

impl Target {
    fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    /// The module reads no other file name.
    fn is_indexed(&self) -> bool {
        self.path == Place::text(self.folder(), self.map).to_path_buf()
    }

    /// As nsscache does, it follows `/etc/<map>`. Shadow is never left open to everyone.
    fn spot(&self) -> Spot {
        let model = FileAccess::at(Path::new("/etc").join(self.map.name())).ok();
        let mut access = model
            .filter(|_| geteuid().is_root())
            .unwrap_or(FileAccess::of_caller(self.map.about().mode));
        access.mode = access.mode & if self.map.is_secret() { 0o640 } else { 0o664 } | 0o400;
        Spot { map: self.map, path: self.path.clone(), access }
    }
}

/// libnss-cache would follow them into the new text, and miss or mistake users.
pub(super) fn remove_nsscaches_indexes(text: &Path) {
    for suffix in [".ixname", ".ixuid", ".ixgid"] {
        let _ = fs::remove_file([text.as_os_str(), suffix.as_ref()].join("".as_ref()));
    }
}

fn public_draft(path: &Path, content: &[u8]) -> Result<Draft> {
    Draft::write(path, content, &FileAccess::of_caller(0o644)).with_context(|| shown(path))
}
