//! What every step of a run works from, besides the directories' entries.

use anyhow::Result;
use nsscache_common::Map;
use nsscache_generation::Texts;

use super::previous::PreviousState;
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
    pub fn keeps_its_users(&self) -> bool {
        let has_passwd =
            self.config.has_map(Map::Passwd) || !self.previous.text(Map::Passwd).is_empty();
        has_passwd && !self.writes(Map::Passwd)
    }

    pub fn local_text(&self, map: Map) -> &'a [u8] {
        self.local.get(&map).map_or(&[], Vec::as_slice)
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
