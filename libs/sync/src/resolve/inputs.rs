//! What every step of a run works from, besides the directories' entries.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use anyhow::Result;
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_common::record::{Passwd, Record};
use nsscache_generation::policy::Subject;
use nsscache_generation::{Contents, Destination, Texts, named_lines};

use super::ledger;
use super::rules::DirectoryRules;
use crate::config::{Config, Settings};
use crate::progress::Progress;

#[derive(Clone, Copy)]
pub struct Inputs<'a> {
    pub config: &'a Config,
    /// The maps that the run writes.
    pub maps: &'a [Map],
    /// This machine's `/etc/passwd` and `/etc/group`.
    pub local: &'a Texts,
    /// In the order of the directories' ranks.
    pub rules: &'a [DirectoryRules<'a>],
    pub previous: &'a PreviousState,
    pub progress: &'a dyn Progress,
    /// When the directories were read, in seconds since 1970.
    pub read_at: u64,
    /// Whether they are to be believed whatever earlier runs have seen.
    pub is_forced: bool,
    /// The names that this run releases.
    pub released: &'a [Vec<u8>],
    /// The users and groups to whom a policy or `--sudo-group` grants something.
    pub grantees: &'a BTreeSet<Subject>,
}

impl<'a> Inputs<'a> {
    pub fn is_merged(&self) -> bool {
        self.rules.len() > 1
    }

    pub fn writes(&self, map: Map) -> bool {
        self.maps.contains(&map)
    }

    /// Whether the site has the map, but this run does not write it.
    pub fn leaves_alone(&self, map: Map) -> bool {
        self.config.has_map(map) && !self.writes(map)
    }

    /// Where there is a passwd map, users' names and uids change hands only in a run that writes it.
    pub fn freezes_user_table(&self) -> bool {
        let has_passwd =
            self.config.has_map(Map::Passwd) || !self.previous.text(Map::Passwd).is_empty();
        has_passwd && !self.writes(Map::Passwd)
    }

    pub fn today(&self) -> i32 {
        nsscache_common::clock::day_of(self.read_at)
    }

    pub fn local_text(&self, map: Map) -> &'a [u8] {
        self.local.get(&map).map_or(&[], AsRef::as_ref)
    }

    /// Reads something from each directory's settings for `map`.
    pub fn by_rank<T>(
        &self,
        map: Map,
        read: impl Fn(&Settings<'a>) -> Result<T>,
    ) -> Result<Vec<T>> {
        self.rules.iter().map(|own| read(&own.config.settings(map))).collect()
    }
}

/// What earlier runs have left in the destinations.
pub struct PreviousState {
    pub others: Vec<Result<Contents>>,
    pub own: Contents,
}

impl PreviousState {
    pub fn read(own: &mut dyn Destination, others: &mut [&mut dyn Destination]) -> Result<Self> {
        let (mut others, own) =
            (Vec::from_iter(others.iter_mut().map(|other| other.read())), own.read()?);
        // They are mostly the same, and one copy will do.
        for (map, text) in others.iter_mut().flatten().flat_map(|it| &mut it.texts) {
            own.texts
                .get(map)
                .filter(|it| *it == text)
                .into_iter()
                .for_each(|it| *text = it.clone());
        }
        Ok(Self { others, own })
    }

    /// The latest comes first. This machine's folder may be empty, or behind another publisher.
    pub fn all(&self) -> Vec<&Contents> {
        let mut all: Vec<_> = self.others.iter().flatten().chain([&self.own]).collect();
        // Compared with a feed that has no hashes, every password would seem to have changed.
        all.sort_by_key(|it| {
            let written_at = it.ledger.as_deref().and_then(ledger::written_at);
            (Reverse(written_at.max(it.read_at.filter(|_| !it.is_as_left))), it.lacks_hashes)
        });
        all
    }

    pub fn ledger(&self) -> Option<&[u8]> {
        self.all().into_iter().find_map(|contents| contents.ledger.as_deref())
    }

    pub fn has(&self, map: Map) -> bool {
        self.all().iter().any(|contents| contents.text(map).is_some())
    }

    pub fn text(&self, map: Map) -> &[u8] {
        self.all().into_iter().find_map(|contents| contents.text(map)).unwrap_or_default()
    }

    pub fn read_at(&self) -> Option<u64> {
        self.all().iter().filter_map(|contents| contents.read_at).max()
    }

    /// A first ledger that was made without seeing what is published would overrule that for good.
    pub fn allows_a_ledger(&self) -> bool {
        self.own.ledger.is_some() || self.others.iter().all(Result::is_ok)
    }
}

/// The uid and gid of each user in a passwd text.
pub fn ids_in(passwd: &[u8]) -> HashMap<&[u8], (u32, u32)> {
    let mut ids = HashMap::default();
    for user in named_lines(Map::Passwd, passwd).filter_map(|(_, line)| Passwd::parse(line).ok()) {
        ids.entry(user.name).or_insert((user.uid, user.gid));
    }
    ids
}
