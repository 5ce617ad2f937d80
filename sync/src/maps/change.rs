//! How a new text differs from the old, and whether that is too much to believe.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use nsscache_common::Map;
use nsscache_common::record::{Record, Sshkey, lines};

/// So few may always go, however small the map.
const FREE_REMOVALS: usize = 10;

/// Unless the site sets another.
pub const MAX_REMOVED_PERCENT: f64 = 20.0;

/// Names, sorted.
pub struct Change<'a> {
    pub map: Map,
    pub added: Vec<&'a [u8]>,
    pub changed: Vec<&'a [u8]>,
    pub removed: Vec<&'a [u8]>,
    before: usize,
    pub after: usize,
}

impl<'a> Change<'a> {
    pub fn between(map: Map, old: &'a [u8], new: &'a [u8]) -> Self {
        let mut old: HashMap<_, _> = entries(map, old).collect();
        let (mut added, mut changed, before, mut after) = (Vec::new(), Vec::new(), old.len(), 0);
        for (name, line) in entries(map, new) {
            after += 1;
            match old.remove(name) {
                None => added.push(name),
                Some(earlier) if earlier != line => changed.push(name),
                Some(_) => {}
            }
        }
        let mut removed: Vec<_> = old.into_keys().collect();
        removed.sort_unstable();
        Self { map, added, changed, removed, before, after }
    }

    pub fn loss(&self) -> Loss {
        let &Self { map, before, after, .. } = self;
        Loss { map, before, after, removed: self.removed.len() }
    }
}

/// What the guard judges, in entries.
pub struct Loss {
    pub map: Map,
    pub before: usize,
    pub after: usize,
    pub removed: usize,
}

impl Loss {
    /// `limit` is in percent, and `hint` is the likely cause of an empty result.
    pub fn check(&self, limit: f64, hint: Option<&str>) -> Result<()> {
        let (map, &Self { before, removed, .. }) = (self.map.name(), self);
        let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
        if self.after == 0 && matches!(self.map, Map::Passwd | Map::Group) {
            bail!("refused: {map} would be empty{hint}; --force-write allows that");
        }
        ensure!(
            removed <= FREE_REMOVALS || removed as f64 * 100.0 <= limit * before as f64,
            "refused: {map} would lose {removed} of its {before} entries, more than max_removed_percent ({limit}){hint}; --force-write allows that",
        );
        Ok(())
    }
}

/// Lines of one name count once.
pub fn count_entries(map: Map, text: &[u8]) -> usize {
    entries(map, text).map(|(name, _)| name).collect::<HashSet<_>>().len()
}

/// Each with its name. In sshkey, an entry is a user who has keys.
fn entries(map: Map, text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let has_content = move |line: &&[u8]| {
        map != Map::Sshkey || Sshkey::parse(line).is_ok_and(|record| !record.value.is_empty())
    };
    lines(text).filter(has_content).filter_map(move |line| Some((map.keys(line).ok()?.name, line)))
}
