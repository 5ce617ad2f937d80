//! What earlier runs have left in the destinations.

use nsscache_common::Map;
use nsscache_generation::Contents;

pub struct Past<'a> {
    /// They come first: this machine's folder may be empty, or behind another publisher.
    pub others: Vec<&'a Contents>,
    pub own: &'a Contents,
}

impl<'a> Past<'a> {
    pub fn all(&self) -> Vec<&'a Contents> {
        let mut all: Vec<_> = self.others.iter().copied().chain([self.own]).collect();
        // Beside a feed, every password would seem to have changed.
        all.sort_by_key(|held| held.lacks_hashes);
        all
    }

    /// The first that has a text of `map`.
    pub fn leader(&self, map: Map) -> Option<&'a Contents> {
        self.all().into_iter().find(|held| held.text(map).is_some())
    }

    pub fn text(&self, map: Map) -> &'a [u8] {
        self.leader(map).and_then(|held| held.text(map)).unwrap_or_default()
    }
}
