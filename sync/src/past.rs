//! What earlier runs have left in the destinations.

use std::collections::BTreeSet;

use nsscache_common::Map;
use nsscache_generation::{Held, State};

pub type Names = BTreeSet<Vec<u8>>;

/// The deleted users whom the directory's groups still list, one a line.
const DEPARTED: &str = "departed";

/// Stands in for passwd where parts make no whole, so that no rival wins an account then.
const CONTESTED: &str = "contested";

/// The keys of the state that a machine keeps beside its maps.
pub const STATE_FILES: &[&str] = &[DEPARTED];

/// What each destination holds. Those of other machines come first: this one's folder may be
/// empty, or behind another publisher.
pub struct Past<'a>(pub Vec<&'a Held>);

impl<'a> Past<'a> {
    pub fn text(&self, map: Map) -> Option<&'a [u8]> {
        self.0.iter().find_map(|held| held.text(map))
    }

    pub fn passwd(&self) -> &'a [u8] {
        self.text(Map::Passwd).or(self.kept(CONTESTED).next()).unwrap_or_default()
    }

    pub fn departed(&self) -> impl Iterator<Item = &'a [u8]> {
        let lines = self.kept(DEPARTED).flat_map(|list| list.split(|&byte| byte == b'\n'));
        lines.filter(|name| !name.is_empty())
    }

    fn kept(&self, key: &str) -> impl Iterator<Item = &'a [u8]> {
        self.0.iter().filter_map(move |held| held.state.get(key).map(Vec::as_slice))
    }
}

/// `contested` has the passwd lines of the users who won against another entry.
pub fn state(departed: &Names, contested: Vec<u8>) -> State {
    let departed = departed.iter().flat_map(|name| name.iter().copied().chain([b'\n']));
    [(DEPARTED.into(), departed.collect()), (CONTESTED.into(), contested)].into()
}
