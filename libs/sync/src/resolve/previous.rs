//! What earlier runs have left in the destinations.

use nsscache_common::Map;
use nsscache_generation::Contents;

pub struct PreviousState<'a> {
    /// They come first: this machine's folder may be empty, or behind another publisher.
    pub others: Vec<&'a Contents>,
    pub own: &'a Contents,
}

impl<'a> PreviousState<'a> {
    pub fn all(&self) -> Vec<&'a Contents> {
        let mut all: Vec<_> = self.others.iter().copied().chain([self.own]).collect();
        // Beside a feed, every password would seem to have changed.
        all.sort_by_key(|contents| contents.lacks_hashes);
        all
    }

    /// The first that has a text of `map`.
    pub fn first_with(&self, map: Map) -> Option<&'a Contents> {
        self.all().into_iter().find(|contents| contents.text(map).is_some())
    }

    pub fn text(&self, map: Map) -> &'a [u8] {
        self.first_with(map).and_then(|contents| contents.text(map)).unwrap_or_default()
    }
}
