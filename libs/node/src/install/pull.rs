//! A folder that takes its maps from a feed, each generation whole or not at all.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Error, Result};
use nsscache_common::{Map, MapFile, Place, Places, Stamp, shown};
use nsscache_generation::feed::sha256;
use nsscache_generation::{Receiver, Texts, WriteLock, write_order};

use super::derived::{self, Derived};
use super::generation::{self, Spot};
use super::indexer::Indexer;
use super::parts::{close_folder, read_trusted, remove_map, spot_in};
use super::sync::remove_nsscaches_indexes;
use crate::Warnings;
use crate::fs::FileAccess;
use crate::fs::{Draft, create_folder, read_if_present, remove_stale_drafts};
use crate::state::lock;
use crate::state::outcome::{self, Recorder, Success};
use crate::state::running::{self, Running};
use crate::system::nscd;

const NOTE: &str = ".nsscache-pull";
const LOCK: &str = ".nsscache-pull-lock";

/// Writing and indexing a generation should be over long before.
const TIME_LIMIT: Duration = Duration::from_secs(600);

pub struct PullInstaller<'a> {
    folder: &'a Path,
    write_lock: &'a WriteLock,
    warn: &'a dyn Fn(&str),
    /// The digest of each text as it was last seen, so that a quiet poll reads none.
    digests: BTreeMap<Map, (Stamp, String)>,
    /// What the last good update of the derived files went by.
    derived_from: BTreeMap<Map, [Option<Stamp>; 3]>,
}

impl<'a> PullInstaller<'a> {
    pub fn new(folder: &'a Path, write_lock: &'a WriteLock, warn: &'a dyn Fn(&str)) -> Self {
        Self { folder, write_lock, warn, digests: BTreeMap::new(), derived_from: BTreeMap::new() }
    }

    /// Waits until no other pull is at work here.
    pub fn lock(&self) -> Result<File> {
        create_folder(self.folder)
            .and_then(|()| close_folder(self.folder))
            .with_context(|| shown(self.folder))?;
        lock::wait_for(&self.folder.join(LOCK))
    }

    /// Brings the indexes up to date, and notes that the maps are as of `read_at`.
    pub fn finish(&self, maps: &[Map], read_at: u64) -> Result<()> {
        // The last pull may have died before its flush, or failed at it.
        if outcome::has_failed(self.folder) || running::trouble(self.folder).is_some() {
            Map::ALL.into_iter().try_for_each(nscd::flush).context("the maps are written")?;
        }
        let (indexer, places) = (Indexer::default(), Places::Folder(self.folder));
        let files = maps.iter().map(|&map| MapFile::new(map, places).even_untrusted());
        for file in files.filter(|file| !indexer.has_index_of(file)) {
            // One at a time: a node is short of memory sooner than of time.
            indexer.update_all(&[file], self.warn)?;
        }
        let maps = maps.iter().map(|&map| (map, self.folder)).collect();
        let recorder = Recorder { config: &self.note_path(), maps, is_of_all_maps: true };
        recorder.record(Ok(&Success { read_at, skipped: BTreeMap::new() }))?;
        Running::clear(self.folder);
        Ok(())
    }

    /// Apart from [`Self::finish`], since a failure here leaves the maps as good and as young as they are.
    pub fn derive(&mut self) -> Result<()> {
        let update = |map| {
            let Some(derived) = Derived::of(map, self.folder) else { return Ok(()) };
            let stamps = derived.stamps();
            if self.derived_from.get(&map) != Some(&stamps) {
                derived.update(&Warnings(self.warn))?;
                self.derived_from.insert(map, stamps);
            }
            Ok(())
        };
        derived::MAPS
            .map(update)
            .into_iter()
            .collect::<Result<()>>()
            .context("the maps are installed")
    }

    pub fn record_failure(&self, error: &Error) -> Result<()> {
        outcome::record_failure(self.folder, &format!("pull: {error:#}"))
    }

    fn note_path(&self) -> PathBuf {
        self.folder.join(NOTE)
    }

    fn stamp(&self, map: Map) -> Option<Stamp> {
        Stamp::at(Place::text(self.folder, map)).ok()
    }

    /// Every draft is written before the first is renamed.
    fn write(&self, note: Option<&[u8]>, gone: &[Map], due: Texts) -> Result<()> {
        let spots: Vec<Spot> = due.keys().map(|&map| spot_in(self.folder, map)).collect();
        // Only these two decide the order of the writes.
        let ordered = [Map::Passwd, Map::Sshkey];
        let old = ordered.iter().filter(|_| ordered.iter().all(|map| due.contains_key(map)));
        let old: Texts = old.map(|&map| (map, self.text(map))).collect();
        let of_maps = generation::write(&spots, &old, &due)?;
        drop((old, due));
        let note = note.map(|note| {
            remove_stale_drafts(&self.note_path());
            Draft::write(&self.note_path(), note, &FileAccess::of_caller(0o644))
        });
        let note = note.transpose().with_context(|| self.note_place())?;

        let _writing = self.write_lock.hold();
        let is_generation = !of_maps.is_empty() || !gone.is_empty();
        let sign = is_generation.then(|| Running::start(self.folder, TIME_LIMIT)).transpose()?;
        // First, or after a crash the manifest before this one could bring a leaver back.
        note.map(Draft::put_in_place).transpose()?;
        gone.iter().try_for_each(|&map| remove_map(self.folder, map).map(drop))?;
        spots.iter().for_each(|spot| remove_nsscaches_indexes(&spot.path));
        of_maps.into_iter().try_for_each(|(_, draft)| draft.put_in_place())?;
        let mut changed = spots.iter().map(|spot| spot.map).chain(gone.iter().copied());
        changed.try_for_each(nscd::flush).context("the maps are written")?;
        sign.into_iter().for_each(|sign| sign.end(true));
        Ok(())
    }
}

impl Receiver for PullInstaller<'_> {
    fn note(&self) -> Result<Option<Vec<u8>>> {
        read_if_present(&self.note_path())
    }

    fn note_place(&self) -> String {
        shown(&self.note_path())
    }

    fn holds(&mut self, map: Map, digest: &str) -> bool {
        let Some(stamp) = self.stamp(map) else { return false };
        if self.digests.get(&map).is_none_or(|(seen, _)| *seen != stamp) {
            let Spot { path, access, .. } = spot_in(self.folder, map);
            if !FileAccess::at(path).is_ok_and(|found| found == access) {
                return false;
            }
            self.digests.insert(map, (stamp, sha256(&self.text(map))));
        }
        self.digests[&map].1 == digest
    }

    fn text(&self, map: Map) -> Vec<u8> {
        read_trusted(&spot_in(self.folder, map).path, usize::MAX).ok().flatten().unwrap_or_default()
    }

    fn take(&mut self, note: &[u8], digests: &BTreeMap<Map, String>, due: Texts) -> Result<()> {
        let is_gone = |map: &Map| !digests.contains_key(map) && self.stamp(*map).is_some();
        let gone: Vec<_> = write_order().into_iter().rev().filter(is_gone).collect();
        let is_noted = self.note().is_ok_and(|old| old.as_deref() == Some(note));
        let written = Vec::from_iter(due.keys().copied());
        self.write((!is_noted).then_some(note), &gone, due)?;
        for map in written {
            self.digests.extend(self.stamp(map).map(|stamp| (map, (stamp, digests[&map].clone()))));
        }
        Ok(())
    }
}
