//! When each entry last changed, so that a replica that lags or a backup is known for what it is.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use nsscache_common::Map;

use crate::source::directory::{Age, Reading, digest};

const SECOND: u64 = 1_000_000;

/// An entry that has come back from older data stays out until it changes.
const NO_SERVER: u64 = 0;

/// An entry may only seem to have gone, since a server has yet to get it.
const ANY_SERVER: u64 = 1;

/// By the name of the directory, as a hold has it, and the map.
#[derive(Default)]
pub struct Versions(pub(super) BTreeMap<(String, Map), Table>);

/// Servers, settings and entries go by their digests. Times are in microseconds.
#[derive(Default)]
pub(super) struct Table {
    /// The last that has shown every entry which has not gone.
    pub server: u64,
    pub settings: u64,
    /// The last change that any reading has shown.
    pub newest: u64,
    pub marks: BTreeMap<String, u64>,
    pub entries: HashMap<u64, Version>,
    /// The times of this reading that are to count if it turns out to give nothing back.
    unsettled: Vec<(u64, u64)>,
}

#[derive(Clone, Copy)]
pub(super) struct Version {
    /// For an entry that has gone, this is when that was seen. It is 0 if the server does not tell.
    pub changed_at: u64,
    /// For an entry that has gone, the server that may bring it back as it was.
    pub gone_from: Option<u64>,
}

/// One map's entries as a server has just given them.
pub struct Found<'a> {
    pub map: Map,
    pub reading: &'a Reading,
    pub settings: u64,
    /// Each entry's digest and time, and where its age goes.
    pub entries: Vec<(u64, u64, &'a mut Age)>,
}

/// What a review has found, beyond each entry's age.
#[derive(Default)]
pub struct Review {
    /// The entries that are missing only because the server is behind.
    lacking: BTreeSet<(Map, u64)>,
    pub reconfigured: Vec<Map>,
    /// Whether the server is known to lack a change that was seen before.
    pub is_behind: bool,
}

impl Review {
    /// `key` is an account's origin, or else the entry's name.
    pub fn lacks(&self, map: Map, key: &[u8]) -> bool {
        !self.lacking.is_empty() && self.lacking.contains(&(map, digest(key)))
    }
}

impl Versions {
    /// `read_at` is in seconds. With `is_forced`, the reading is the truth whatever came before.
    pub fn review(
        &mut self,
        directory: &str,
        all: Vec<Found>,
        read_at: u64,
        is_forced: bool,
    ) -> Review {
        let (mut review, name) = (Review::default(), |map| (directory.to_owned(), map));
        if is_forced {
            all.iter().for_each(|found| drop(self.0.remove(&name(found.map))));
        }
        let is_behind =
            all.iter().any(|it| self.0.get(&name(it.map)).is_some_and(|own| own.is_ahead_of(it)));
        review.is_behind = is_behind;
        let times = all.iter().flat_map(|it| {
            it.entries.iter().map(|it| it.1).chain(it.reading.marks.values().copied())
        });
        let newest = times.max().unwrap_or_default();
        for found in all {
            let table = self.0.entry(name(found.map)).or_default();
            review
                .reconfigured
                .extend((![0, found.settings].contains(&table.settings)).then_some(found.map));
            let (map, at) = (found.map, Time { is_behind, newest, now: read_at * SECOND });
            review.lacking.extend(table.review(found, at).into_iter().map(|key| (map, key)));
        }
        review
    }

    /// Each controller of Active Directory has times of its own, so these can be lower though nothing
    /// is older. Call it for a map that has needed no older entry held.
    pub fn settle(&mut self, is_held: impl Fn(&str, Map) -> bool) {
        for (_, table) in
            self.0.iter_mut().filter(|((directory, map), _)| !is_held(directory, *map))
        {
            let settled = table.unsettled.drain(..);
            table.entries.extend(
                settled.map(|(key, changed_at)| (key, Version { changed_at, gone_from: None })),
            );
        }
    }

    pub fn newest(&self) -> u64 {
        self.0.values().map(|table| table.newest).max().unwrap_or_default()
    }
}

/// Where a reading of a whole directory stands.
#[derive(Clone, Copy)]
struct Time {
    is_behind: bool,
    newest: u64,
    now: u64,
}

impl Table {
    fn is_ahead_of(&self, Found { reading, entries, .. }: &Found<'_>) -> bool {
        let is_older = |&(key, time, _): &(u64, u64, _)| {
            self.entries
                .get(&key)
                .is_some_and(|it| it.gone_from.is_none() && (1..it.changed_at).contains(&time))
        };
        reading
            .marks
            .iter()
            .any(|(name, time)| self.marks.get(name).is_some_and(|seen| time < seen))
            || entries.iter().any(is_older)
    }

    /// Gives the entries that the server has yet to get.
    fn review(
        &mut self,
        Found { reading, settings, entries, .. }: Found<'_>,
        at: Time,
    ) -> Vec<u64> {
        let server = digest(reading.server.as_bytes()).max(ANY_SERVER + 1);
        // Marks move with a deletion too, so a server that has reached them has missed none.
        let is_level = reading.marks.keys().any(|name| self.marks.contains_key(name));
        let mut missing = std::mem::take(&mut self.entries);
        self.entries.reserve(entries.len());
        for (key, changed_at, age) in entries {
            let (known, present) = (
                missing.remove(&key).or(self.entries.get(&key).copied()),
                Version { changed_at, gone_from: None },
            );
            let kept = match known {
                None if at.is_behind && (1..=self.newest).contains(&changed_at) => {
                    *age = Age::Older;
                    continue;
                }
                Some(it @ Version { gone_from: Some(from), .. }) if changed_at <= it.changed_at => {
                    let is_believed = !at.is_behind
                        && from != NO_SERVER
                        && ([server, ANY_SERVER].contains(&from) || is_level);
                    // Without times, only the server from which it went can show that it is back.
                    let from = if from == ANY_SERVER || (changed_at == 0 && !at.is_behind) {
                        from
                    } else {
                        NO_SERVER
                    };
                    *age = if is_believed { Age::Unknown } else { Age::Older };
                    if is_believed { present } else { Version { gone_from: Some(from), ..it } }
                }
                Some(it) if changed_at == 0 => {
                    *age =
                        if reading.is_standby && !is_level { Age::Unproven } else { Age::Unknown };
                    it
                }
                Some(it) if changed_at < it.changed_at => {
                    *age = Age::Older;
                    self.unsettled.extend(reading.has_own_times.then_some((key, changed_at)));
                    it
                }
                Some(it) if changed_at == it.changed_at => {
                    // A time of whole seconds does not show a second change within its own.
                    let is_recent = changed_at % SECOND == 0 && at.now < changed_at + 3 * SECOND;
                    *age = if is_recent { Age::Unknown } else { Age::Unchanged };
                    it
                }
                Some(Version { changed_at: 1.., .. }) => {
                    *age = Age::Changed;
                    present
                }
                _ => present,
            };
            self.entries.insert(key, kept);
        }
        let mut lacking = Vec::new();
        for (key, version @ Version { changed_at, gone_from }) in missing {
            let is_too_new = changed_at > at.newest;
            let may_be_lag =
                at.is_behind || (reading.is_standby && (is_too_new || changed_at == 0));
            let version = match gone_from {
                None if is_too_new && at.is_behind => {
                    lacking.push(key);
                    version
                }
                None | Some(ANY_SERVER)
                    if may_be_lag && (gone_from.is_some() || server != self.server) =>
                {
                    Version { changed_at, gone_from: Some(ANY_SERVER) }
                }
                None | Some(ANY_SERVER) => {
                    Version { changed_at: changed_at.max(at.now), gone_from: Some(server) }
                }
                // Once it is seen to be gone again, it may come back as it may have the first time.
                Some(NO_SERVER) => Version { changed_at, gone_from: Some(server) },
                Some(_) => version,
            };
            self.entries.insert(key, version);
        }
        for (name, &time) in &reading.marks {
            let seen = self.marks.entry(name.clone()).or_default();
            *seen = time.max(*seen);
        }
        (self.settings, self.newest) = (settings, self.newest.max(at.newest));
        self.server = if lacking.is_empty() { server } else { self.server };
        lacking
    }
}
