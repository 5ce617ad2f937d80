//! How a new text differs from the old, and whether that is too much to believe.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use nsscache_common::Map;
use nsscache_common::record::{Record, Sshkey, lines};

use crate::config::Settings;

/// So few may always go, however small the map.
const FREE_REMOVALS: usize = 10;

/// Names, sorted.
#[derive(Default)]
pub struct Change<'a> {
    pub added: Vec<&'a [u8]>,
    pub changed: Vec<&'a [u8]>,
    pub removed: Vec<&'a [u8]>,
    before: usize,
    pub after: usize,
}

impl<'a> Change<'a> {
    /// In sshkey, an entry is a user who has keys.
    pub fn between(map: Map, old: &'a [u8], new: &'a [u8]) -> Self {
        let entries = |text| {
            let has_content = move |line: &&[u8]| {
                map != Map::Sshkey
                    || Sshkey::parse(line).is_ok_and(|record| !record.value.is_empty())
            };
            lines(text)
                .filter(has_content)
                .filter_map(move |line| Some((map.keys(line).ok()?.name, line)))
        };
        let mut old: HashMap<_, _> = entries(old).collect();
        let mut change = Self { before: old.len(), ..Self::default() };
        for (name, line) in entries(new) {
            change.after += 1;
            match old.remove(name) {
                None => change.added.push(name),
                Some(earlier) if earlier != line => change.changed.push(name),
                Some(_) => {}
            }
        }
        change.removed = old.into_keys().collect();
        change.removed.sort_unstable();
        change
    }

    /// `hint` is the likely cause of an empty result.
    pub fn check(&self, settings: &Settings<'_>, hint: Option<&str>) -> Result<()> {
        let (map, removed) = (settings.map.name(), self.removed.len());
        let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
        if self.after == 0 && matches!(settings.map, Map::Passwd | Map::Group) {
            bail!("refused: {map} would be empty{hint}; --force-write allows that");
        }
        let limit: f64 = settings.number("max_removed_percent")?.unwrap_or(20.0);
        ensure!(
            removed <= FREE_REMOVALS || removed as f64 * 100.0 <= limit * self.before as f64,
            "refused: {map} would lose {removed} of its {} entries, more than max_removed_percent ({limit}){hint}; --force-write allows that",
            self.before
        );
        Ok(())
    }
}
