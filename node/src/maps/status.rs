//! Each map's figures, and whether it is usable and young enough.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nix::errno::Errno;
use nsscache_common::{Error, Map, MapFile, Text, shown};
use nsscache_generation::Tally;
use serde::Serialize;

use super::folders::Cache;
use super::index_state::IndexState;
use super::outcome;
use crate::replace::folder_of;

pub struct Status {
    pub maps: Vec<MapStatus>,
    pub problems: Vec<String>,
}

/// A figure is missing where the file does not give it away.
#[derive(Default, Serialize)]
pub struct MapStatus {
    pub map: &'static str,
    pub file: String,
    pub entries: Option<u64>,
    pub bytes: Option<u64>,
    /// Seconds since 1970.
    pub modified: Option<u64>,
    pub age_seconds: Option<u64>,
    /// Since its last successful sync, where the sync runs.
    pub sync_age_seconds: Option<u64>,
    pub index: Option<&'static str>,
}

impl Status {
    pub fn of(cache: Cache<'_>, max_age: Option<Duration>) -> Self {
        let mut problems =
            Vec::from_iter(cache.require_passwd().err().map(|error| error.to_string()));
        let files = cache.present().unwrap_or_default();
        let mut failures = Map::ALL
            .map(|map| sync_outcome(&cache.file(map)).failure)
            .into_iter()
            .flatten()
            .collect::<Vec<_>>();
        failures.dedup();
        problems
            .extend(failures.into_iter().map(|failure| format!("the last sync failed: {failure}")));
        let maps: Vec<_> = files.iter().map(|file| examine(file, max_age, &mut problems)).collect();
        Self { maps, problems }
    }
}

fn examine(file: &MapFile<'_>, max_age: Option<Duration>, problems: &mut Vec<String>) -> MapStatus {
    let mut status =
        MapStatus { map: file.map.name(), file: shown(&file.path()), ..MapStatus::default() };
    let outcome = file.stamp().and_then(|stamp| {
        let modified = Duration::from_nanos(stamp.mtime.try_into().unwrap_or_default());
        let age = SystemTime::now().duration_since(UNIX_EPOCH + modified).unwrap_or_default();
        (status.bytes, status.modified, status.age_seconds) =
            (Some(stamp.size), Some(modified.as_secs()), Some(age.as_secs()));
        let synced = sync_outcome(file)
            .last_success
            .map(|seconds| UNIX_EPOCH + Duration::from_secs(seconds));
        let sync_age = synced.map(|time| time.elapsed().unwrap_or_default());
        status.sync_age_seconds = sync_age.map(|age| age.as_secs());
        let (event, age) = sync_age.map_or(("changed", age), |age| ("synced", age));
        if let Some(limit) = max_age.filter(|&limit| age > limit) {
            let (age, limit) = (rough(age.as_secs()), humantime::format_duration(limit));
            problems.push(format!(
                "{}: too old: {event} {age} ago, and --max-age is {limit}",
                status.file
            ));
        }
        stamp.check_trust()?;
        file.read(|text| Ok((count_entries(text)?, IndexState::best(file, text))))
    });
    match outcome {
        Ok((entries, index)) => {
            (status.entries, status.index) = (Some(entries), Some(index.name()))
        }
        // A probe need not run as root.
        Err(Error::System(Errno::EACCES)) if file.map.is_secret() => {}
        Err(error) => problems.push(format!("{}: {error}", status.file)),
    }
    status
}

/// A first run that failed has left no map to tell its folder by.
fn sync_outcome(file: &MapFile<'_>) -> outcome::Outcome {
    let mut folders = [file.path()]
        .into_iter()
        .chain(file.places.texts(file.map).map(|place| place.to_path_buf()));
    folders
        .find_map(|path| outcome::read(folder_of(&path)).remove(file.map.name()))
        .unwrap_or_default()
}

fn count_entries(text: &Text) -> nsscache_common::Result<u64> {
    text.steadily(|| {
        let mut tally = Tally::new(text.map());
        text.each_line(|_, line, dropped| {
            if dropped.is_none() {
                tally.add(line);
            }
        })?;
        Ok(tally.entries() as u64)
    })
}

/// In the largest unit that fits twice.
pub fn rough(seconds: u64) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}
