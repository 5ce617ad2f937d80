//! A folder that takes its maps from a feed, each generation whole or not at all.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::path::Path;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Error, Result, bail};
use nsscache_common::access::{FEED_DENIED, FEED_SHUT_OUT, denied_names};
use nsscache_common::{Map, MapFile, Place, Places, Stamp, shown};
use nsscache_generation::feed::sha256;
use nsscache_generation::{Receiver, Text, Texts, WriteLock, taken_off};

use super::derived::{self, Derived};
use super::indexer::Indexer;
use super::installer::{Installer, TextFile};
use crate::Warnings;
use crate::fs::space::keep_reserve;
use crate::fs::{create_folder, read_trusted, remove_if_present, secure_folder};
use crate::health;
use crate::state::outcome::{self, Recorder, Success};
use crate::state::policy::AppliedPolicy;
use crate::state::running::{self, Running};
use crate::state::{LAST_PULL, REVOKED, lock};
use crate::system::nscd;

/// Writing and indexing a generation should be over long before.
const TIME_LIMIT: Duration = Duration::from_secs(600);

const RETRY_AFTER: Duration = Duration::from_secs(10);

pub struct PullFolder<'a> {
    folder: &'a Path,
    write_lock: &'a WriteLock,
    warn: &'a dyn Fn(&str),
    /// The digest of each text as it was last seen, so that a quiet poll reads none.
    digests: BTreeMap<Map, (Stamp, String)>,
    /// The stamps of what the last good update of the derived files read.
    derived_from: BTreeMap<Map, [Option<Stamp>; 3]>,
    faults: BTreeMap<Map, Fault>,
    taken_off: Vec<Vec<u8>>,
}

/// The last failed update of one map's derived files.
struct Fault {
    stamps: [Option<Stamp>; 3],
    at: Instant,
    why: String,
}

impl<'a> PullFolder<'a> {
    pub fn new(folder: &'a Path, write_lock: &'a WriteLock, warn: &'a dyn Fn(&str)) -> Self {
        let (digests, derived_from, faults, taken_off) = Default::default();
        Self { folder, write_lock, warn, digests, derived_from, faults, taken_off }
    }

    /// Waits until no other pull is at work here.
    pub fn lock(&self) -> Result<File> {
        create_folder(self.folder)?;
        secure_folder(self.folder)?;
        lock::wait_for(self.folder, lock::PULL)
    }

    /// Notes that the maps are as of `read_at`.
    pub fn finish(&self, maps: &[Map], read_at: u64, due_within: Option<u64>) -> Result<()> {
        if running::has_last_run_failed(self.folder) {
            Map::ALL.into_iter().try_for_each(nscd::flush).context("the maps are written")?;
        }
        let maps = maps.iter().map(|&map| (map, self.folder)).collect();
        let config = &LAST_PULL.at(self.folder).path;
        let recorder = Recorder { config, maps, is_of_all_maps: true };
        recorder.record(Ok(&Success { read_at, due_within, ..Success::default() }))?;
        running::clear(self.folder);
        Ok(())
    }

    pub fn index(&self, maps: &[Map]) -> Result<()> {
        let (indexer, places) = (Indexer::default(), Places::Folder(self.folder));
        let files = maps.iter().map(|&map| MapFile::new(map, places).even_untrusted());
        for file in files.filter(|file| !indexer.has_index_of(file)) {
            // They are built one at a time, since a node is short of memory sooner than of time.
            indexer.update_all(&[file], self.warn)?;
        }
        keep_reserve(self.folder);
        Ok(())
    }

    /// This is no part of [`Self::finish`], since a failure here leaves the maps good and current.
    pub fn derive(&mut self) -> Result<()> {
        let outcomes = derived::MAPS.map(|map| {
            let Some(derived) = Derived::of(map, self.folder) else { return Ok(()) };
            let stamps = derived.stamps();
            if self.derived_from.get(&map) != Some(&stamps) {
                // Finding what visudo refuses is too much work for each poll.
                let is_too_soon =
                    |it: &&Fault| it.stamps == stamps && it.at.elapsed() < RETRY_AFTER;
                if let Some(Fault { why, .. }) = self.faults.get(&map).filter(is_too_soon) {
                    bail!(why.clone());
                }
                derived.update(&Warnings(self.warn)).inspect_err(|error| {
                    self.faults.insert(
                        map,
                        Fault { stamps, at: Instant::now(), why: format!("{error:#}") },
                    );
                })?;
                self.derived_from.insert(map, stamps);
            }
            Ok(())
        });
        outcomes.into_iter().collect::<Result<()>>().context("the maps are installed")
    }

    /// The users whom this node has lost since the last call.
    pub fn take_lost(&mut self) -> Vec<Vec<u8>> {
        BTreeSet::from_iter(self.taken_off.drain(..)).into_iter().collect()
    }

    /// What a node tells the web server: whether its last pull or policy has failed, and the policy's name.
    pub fn health(&self) -> (bool, Option<String>) {
        let passwd = TextFile::in_folder(self.folder, Map::Passwd).path;
        let failure = health::outcome_of(&passwd, Map::Passwd).and_then(|it| it.failure);
        let policy = AppliedPolicy::read(self.folder).ok().flatten().unwrap_or_default();
        (failure.or(policy.failure).is_some(), Some(policy.name).filter(|it| !it.is_empty()))
    }

    pub fn record_failure(&self, error: &Error) -> Result<()> {
        outcome::record_failure(self.folder, &format!("pull: {error:#}"))
    }

    fn stamp(&self, map: Map) -> Option<Stamp> {
        Stamp::at(Place::text(self.folder, map)).ok()
    }

    /// Writes the `new` texts, and removes the maps that are `gone`.
    fn install(&self, manifest: Option<&[u8]>, gone: &[Map], new: Texts) -> Result<()> {
        let maps = new.keys().chain(gone);
        let files: Vec<_> = maps.map(|&map| TextFile::in_folder(self.folder, map)).collect();
        // The old texts only decide the order of the writes, and only these two have a say in it.
        let ordered = [Map::Passwd, Map::Sshkey];
        let old = ordered.iter().filter(|_| ordered.iter().all(|map| new.contains_key(map)));
        let old: Texts = old.map(|&map| (map, self.text(map))).collect();
        let mut installer = Installer::prepare(&files, &old, &new)?;
        drop((old, new));
        // With this after the maps, the previous manifest could bring a leaver back after a crash.
        installer.state_before =
            manifest.map(|it| LAST_PULL.at(self.folder).draft(it)).transpose()?;

        let _writing = self.write_lock.hold();
        let marker =
            (!files.is_empty()).then(|| Running::start(self.folder, TIME_LIMIT)).transpose()?;
        installer.commit()?;
        files.iter().try_for_each(|file| nscd::flush(file.map)).context("the maps are written")?;
        marker.into_iter().for_each(|marker| marker.end(true));
        Ok(())
    }
}

impl Receiver for PullFolder<'_> {
    fn saved_state(&self) -> Result<Option<Vec<u8>>> {
        LAST_PULL.at(self.folder).read()
    }

    fn state_place(&self) -> String {
        shown(&LAST_PULL.at(self.folder).path)
    }

    fn has_text(&mut self, map: Map, digest: &str) -> bool {
        let Some(stamp) = self.stamp(map) else { return false };
        if self.digests.get(&map).is_none_or(|(seen, _)| *seen != stamp) {
            let file = TextFile::in_folder(self.folder, map);
            if !file.access.is_on(&file.path) {
                return false;
            }
            self.digests.insert(map, (stamp, sha256(&self.text(map))));
        }
        self.digests[&map].1 == digest
    }

    fn text(&self, map: Map) -> Text {
        read_trusted(&TextFile::in_folder(self.folder, map).path)
            .ok()
            .flatten()
            .unwrap_or_default()
            .into()
    }

    fn edit_revoked(&mut self, edit: &dyn Fn(&[u8]) -> Vec<u8>) -> Result<()> {
        // The pull's lock keeps other processes away, but not its own second thread.
        static EDITING: Mutex<()> = Mutex::new(());
        let (_editing, file) = (EDITING.lock(), REVOKED.at(self.folder));
        // One that cannot be trusted counts as a list of nobody, and so is replaced.
        let old = read_trusted(&file.path).map_or(b"\n".into(), Option::unwrap_or_default);
        let list = &edit(&old);
        if *list == old {
            return Ok(());
        }
        if list.is_empty() { remove_if_present(&file.path).map(drop) } else { file.write(list) }?;
        let is_new = |line: &&[u8]| !denied_names(&old).any(|it| it == *line);
        let name = |line: &[u8]| {
            line.strip_prefix(FEED_SHUT_OUT).or(line.strip_prefix(FEED_DENIED)).map(Vec::from)
        };
        self.taken_off.extend(denied_names(list).filter(is_new).filter_map(name));
        Ok(())
    }

    fn receive(
        &mut self,
        manifest: &[u8],
        digests: &BTreeMap<Map, String>,
        due: Texts,
    ) -> Result<()> {
        let is_gone = |map: &Map| !digests.contains_key(map) && self.stamp(*map).is_some();
        let gone: Vec<_> = Map::ALL.into_iter().filter(is_gone).collect();
        let is_saved = self.saved_state().is_ok_and(|old| old.as_deref() == Some(manifest));
        let written = Vec::from_iter(due.keys().copied());
        let of_users = [Map::Passwd, Map::Shutout]
            .into_iter()
            .filter(|map| due.contains_key(map) && self.stamp(*map).is_some());
        let lost = taken_off(&of_users.map(|map| (map, self.text(map))).collect(), &due);
        self.install((!is_saved).then_some(manifest), &gone, due)?;
        self.taken_off.extend(lost);
        for map in written {
            self.digests.extend(self.stamp(map).map(|stamp| (map, (stamp, digests[&map].clone()))));
        }
        Ok(())
    }
}
