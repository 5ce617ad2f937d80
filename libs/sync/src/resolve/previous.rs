//! What earlier runs have left in the destinations.

use anyhow::Result;
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_common::record::{Passwd, Record};
use nsscache_generation::{Contents, Destination, named_lines};

pub struct PreviousState {
    others: Vec<Result<Contents>>,
    pub own: Contents,
}

impl PreviousState {
    pub fn read(own: &mut dyn Destination, others: &mut [&mut dyn Destination]) -> Result<Self> {
        Ok(Self { others: others.iter_mut().map(|other| other.read()).collect(), own: own.read()? })
    }

    /// The most trusted comes first. This machine's folder may be empty, or behind another publisher.
    pub fn all(&self) -> Vec<&Contents> {
        let mut all: Vec<_> = self.others.iter().flatten().chain([&self.own]).collect();
        // Compared with a feed that has no hashes, every password would seem to have changed.
        all.sort_by_key(|contents| contents.lacks_hashes);
        all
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

    pub fn into_others(self) -> Vec<Result<Contents>> {
        self.others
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
