//! Following the maps, and the parts that they come from, as they are replaced.
//!
//! It polls. That costs a few `stat` calls, and unlike inotify it follows symlinks, folders that
//! are mounted or replaced, and network filesystems with no case of its own.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use nsscache_common::{Error, Map, MapFile, Stamp, shown};

use super::derived::Derived;
use super::indexer::{Indexed, Indexer, NoSpace};
use super::parts::{FolderState, Parts};
use crate::Notes;
use crate::fs::{folder_of, remove_if_present};
use crate::maps::folders::Cache;
use crate::system::nscd;

const RETRY_AFTER: Duration = Duration::from_secs(5);

pub trait WatchNotes: Notes {
    fn indexed(&self, file: &MapFile<'_>, indexed: &Indexed);
}

pub struct Watcher<'a> {
    parts: Option<WatchedParts<'a>>,
    maps: [WatchedMap<'a>; Map::ALL.len()],
    indexer: Indexer,
}

impl<'a> Watcher<'a> {
    pub fn new(cache: Cache<'a>, parts: Option<Parts<'a>>, indexer: Indexer) -> Self {
        indexer.remove_drafts(cache.0);
        let unseen = |map| WatchedMap {
            file: cache.file(map),
            path: cache.file(map).path(),
            text: Err(Error::Missing),
            index: None,
            failure: Failure::default(),
        };
        let parts =
            parts.map(|parts| WatchedParts { parts, seen: None, failure: Failure::default() });
        Self { parts, maps: Map::ALL.map(unseen), indexer }
    }

    /// Deals with what has changed since the last look, and says whether all is well.
    pub fn poll(&mut self, notes: &dyn WatchNotes) -> bool {
        self.parts.iter_mut().for_each(|parts| parts.poll(notes));
        self.maps.iter_mut().for_each(|map| map.poll(&self.indexer, notes));
        let of_maps = self.maps.iter().map(|map| &map.failure);
        let mut failures = self.parts.iter().map(|parts| &parts.failure).chain(of_maps);
        failures.all(|failure| !failure.is_serious)
    }
}

/// Why and when the last attempt failed, if it did.
#[derive(Default)]
struct Failure {
    last: Option<(String, Instant)>,
    /// Lack of space for an index is not serious, since a map serves well enough without one.
    is_serious: bool,
}

impl Failure {
    fn is_retry_due(&self) -> bool {
        self.last.as_ref().is_some_and(|(_, when)| when.elapsed() > RETRY_AFTER)
    }

    /// Reports a failure, unless it is the same as the last.
    fn note(&mut self, outcome: Result<()>, notes: &dyn Notes) {
        self.is_serious = outcome.as_ref().is_err_and(|error| !error.is::<NoSpace>());
        let old = self.last.take().map(|(message, _)| message);
        let new = outcome.err().map(|error| format!("{error:#}"));
        new.iter().filter(|_| new != old).for_each(|message| notes.complain(message));
        self.last = new.map(|message| (message, Instant::now()));
    }
}

/// The parts, and what was made of them, as they were when last dealt with.
struct WatchedParts<'a> {
    parts: Parts<'a>,
    seen: Option<(Vec<Stamp>, FolderState)>,
    failure: Failure,
}

impl WatchedParts<'_> {
    fn poll(&mut self, notes: &dyn Notes) {
        let now = (self.parts.stamps(), self.parts.folder_state());
        if self.seen.as_ref() != Some(&now) || self.failure.is_retry_due() {
            self.failure.note(self.parts.install(notes), notes);
            self.seen = Some((now.0, self.parts.folder_state()));
        }
    }
}

/// One map as it was when last dealt with.
struct WatchedMap<'a> {
    file: MapFile<'a>,
    /// Where the text last was.
    path: PathBuf,
    text: nsscache_common::Result<Stamp>,
    index: Option<(PathBuf, Option<Stamp>)>,
    failure: Failure,
}

impl WatchedMap<'_> {
    fn poll(&mut self, indexer: &Indexer, notes: &dyn WatchNotes) {
        let text = self.file.stamp();
        // An index can be removed between its writing and our first look at it.
        let index_has_changed = self.index.as_ref().is_some_and(|(path, seen)| {
            Stamp::of_path(path).ok() != *seen || (seen.is_none() && self.failure.last.is_none())
        });
        if text == self.text && !index_has_changed && !self.failure.is_retry_due() {
            return;
        }
        self.text = text;
        if text.is_ok() {
            self.path = self.file.path();
        }
        // nscd comes first, since its stale answers are wrong, while a stale index is only slow.
        let flushed = if indexer.dry_run { Ok(()) } else { nscd::flush(self.file.map) };
        let derived =
            Derived::of(self.file.map, folder_of(&self.path)).filter(|_| !indexer.dry_run);
        let derived = derived.map_or(Ok(()), |derived| derived.update(notes));
        let indexed = self.update_index(indexer, notes);
        self.failure.note(flushed.and(derived).and(indexed), notes);
    }

    fn update_index(&mut self, indexer: &Indexer, notes: &dyn WatchNotes) -> Result<()> {
        if self.text == Err(Error::Missing) {
            // An index holds all of its text, password hashes too.
            let Some((index, _)) = self.index.take() else { return Ok(()) };
            remove_if_present(&index)?;
            notes.tell(&format!("{}: removed with its map", shown(&index)));
            return Ok(());
        }
        let updated = indexer.update_if_space(&self.file);
        let index = indexer.index_of(&self.file);
        self.index = Some((index.clone(), Stamp::of_path(&index).ok()));
        updated.map(|indexed| notes.indexed(&self.file, &indexed))
    }
}
