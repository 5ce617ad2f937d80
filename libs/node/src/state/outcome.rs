//! How the last runs of `sync` or `pull` went, kept beside the maps for `status` and `doctor`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use nsscache_common::clock::{is_in_the_future, now};
use nsscache_common::{Map, shown};
use serde::{Deserialize, Serialize};

use super::file::OUTCOMES;

/// News is overdue after this many of its periods, and this many seconds.
const MISSED_RENEWALS: u64 = 3;
const CLOCK_SLACK: u64 = 60;

/// The keys are the names of the maps.
pub type Outcomes = BTreeMap<String, Outcome>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    /// When the directory was last known to be as the map has it, in seconds since 1970.
    pub last_success: Option<u64>,
    /// Why the last run failed, if it did.
    pub failure: Option<String>,
    /// How many entries the last good run skipped.
    pub skipped: Option<usize>,
    /// The configuration of the last run.
    pub config: Option<String>,
    /// The age in seconds from which the next news is overdue, if it is known when that is due.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overdue_after: Option<u64>,
    /// The publisher's own time, where that lay in the future. `last_success` is then when it came.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stated_at: Option<u64>,
}

/// The result is empty where no sync runs.
pub fn read(folder: &Path) -> Result<Outcomes> {
    let file = OUTCOMES.at(folder);
    let Some(json) = file.read()? else { return Ok(Outcomes::new()) };
    serde_json::from_slice(&json).with_context(|| format!("{} is damaged", shown(&file.path)))
}

pub(crate) fn has_written(folder: &Path, config: &Path, map: Map) -> bool {
    let outcome = read(folder).unwrap_or_default().remove(map.name());
    outcome.is_some_and(|it| it.config == Some(name_of(config)))
}

/// A run that has written its maps.
#[derive(Clone, Default)]
pub struct Success {
    pub read_at: u64,
    /// How many entries of each map were skipped.
    pub skipped: BTreeMap<Map, usize>,
    /// Within how many seconds a later `read_at` is due here.
    pub due_within: Option<u64>,
    /// What it has held or left out, and fails for.
    pub failure: Option<String>,
}

impl Success {
    pub fn into_result(self) -> Result<()> {
        self.failure.map_or(Ok(()), |failure| Err(anyhow!(failure)))
    }
}

impl Outcome {
    fn note(&mut self, map: Map, Success { read_at, skipped, due_within, failure }: &Success) {
        if self.stated_at != Some(*read_at) {
            self.stated_at = Some(*read_at).filter(|&time| is_in_the_future(time));
            self.last_success = Some(self.stated_at.map_or(*read_at, |_| now()));
        }
        self.overdue_after =
            due_within.map(|it| it.saturating_mul(MISSED_RENEWALS).saturating_add(CLOCK_SLACK));
        (self.skipped, self.failure) = (skipped.get(&map).copied(), failure.clone());
    }
}

/// Notes how runs of one configuration end.
pub struct Recorder<'a> {
    pub config: &'a Path,
    /// Each map comes with its folder.
    pub maps: Vec<(Map, &'a Path)>,
    /// A good run of all the maps also forgets those that are no longer synced.
    pub is_of_all_maps: bool,
}

impl Recorder<'_> {
    pub fn folders(&self) -> BTreeSet<&Path> {
        self.maps.iter().map(|&(_, folder)| folder).collect()
    }

    pub fn record(&self, result: Result<&Success, &anyhow::Error>) -> Result<()> {
        for folder in self.folders() {
            let maps = || self.maps.iter().filter(|(_, own)| *own == folder).map(|&(map, _)| map);
            update(folder, |outcomes| {
                let forgets = self.is_of_all_maps && result.is_ok();
                outcomes.retain(|name, _| !forgets || maps().any(|map| map.name() == name));
                for map in maps() {
                    let outcome = outcomes.entry(map.name().into()).or_default();
                    outcome.config = Some(name_of(self.config));
                    match result {
                        Ok(success) => outcome.note(map, success),
                        Err(error) => outcome.failure = Some(format!("{error:#}")),
                    }
                }
            })?;
        }
        Ok(())
    }
}

/// Records that a run could not read `config`, if that is the configuration of `folder`. Where no
/// run has named one yet, `is_likely` decides.
pub fn record_unread_config(folder: &Path, config: &Path, is_likely: bool, failure: &str) {
    let outcomes = read(folder).unwrap_or_default();
    let named = Vec::from_iter(outcomes.into_values().filter_map(|outcome| outcome.config));
    if folder.is_dir() && (named.contains(&name_of(config)) || (named.is_empty() && is_likely)) {
        let _ = record_failure(folder, failure);
    }
}

/// Records the failure for every map of the folder.
pub(crate) fn record_failure(folder: &Path, failure: &str) -> Result<()> {
    update(folder, |outcomes| {
        if outcomes.is_empty() {
            outcomes.insert(Map::Passwd.name().into(), Outcome::default());
        }
        outcomes.values_mut().for_each(|outcome| outcome.failure = Some(failure.into()));
    })
}

fn name_of(config: &Path) -> String {
    shown(&std::path::absolute(config).unwrap_or(config.into()))
}

/// A damaged file is started anew. Until a run succeeds, the age of the maps is then unknown.
fn update(folder: &Path, change: impl FnOnce(&mut Outcomes)) -> Result<()> {
    let mut outcomes = read(folder).unwrap_or_default();
    let before = outcomes.clone();
    change(&mut outcomes);
    // A pull asks every few seconds, and mostly finds nothing new.
    if outcomes == before {
        return Ok(());
    }
    let (file, json) = (OUTCOMES.at(folder), serde_json::to_vec(&outcomes)?);
    file.write(&json).or_else(|error| overwrite(&file.path, &json).or(Err(error)))
}

/// A disk that has no inode left takes neither a draft nor a run's marker, so the last success
/// would pass for this run's. Only the old file's own block is still there to write to.
fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}
