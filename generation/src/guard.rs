//! Refusing a generation that loses more than is to be believed.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use nsscache_common::Map;

use crate::{Held, Texts};

/// So few may always go, however small the map.
const FREE_REMOVALS: usize = 10;

/// Unless the site sets another.
pub const MAX_REMOVED_PERCENT: f64 = 20.0;

/// What the guard judges, in entries.
pub struct Loss {
    pub map: Map,
    pub before: usize,
    pub after: usize,
    pub removed: usize,
}

#[derive(Default)]
pub struct Guard {
    /// How much of each map one run may remove.
    pub percents: BTreeMap<Map, f64>,
    /// The likely cause of an empty map.
    pub hints: BTreeMap<Map, String>,
}

impl Guard {
    /// Judges every map that `new` would change in `held`.
    pub fn check_all(&self, held: &Held, new: &Texts) -> Result<()> {
        let mut losses = Map::ALL.into_iter().filter_map(|map| held.loss(map, new));
        losses.try_for_each(|loss| self.check(&loss))
    }

    pub fn check(&self, loss: &Loss) -> Result<()> {
        let (map, &Loss { before, removed, .. }) = (loss.map.name(), loss);
        let limit = self.percents.get(&loss.map).copied().unwrap_or(MAX_REMOVED_PERCENT);
        let hint = self.hints.get(&loss.map).map(|hint| format!(" ({hint})")).unwrap_or_default();
        if loss.after == 0 && loss.map.about().is_basic {
            bail!("refused: {map} would be empty{hint}; --force-write allows that");
        }
        ensure!(
            removed <= FREE_REMOVALS || removed as f64 * 100.0 <= limit * before as f64,
            "refused: {map} would lose {removed} of its {before} entries, more than max_removed_percent ({limit}){hint}; --force-write allows that",
        );
        Ok(())
    }
}
