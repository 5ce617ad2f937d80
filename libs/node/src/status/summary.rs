//! Each map's figures, and whether it is usable and young enough.

use std::time::Duration;

use nix::errno::Errno;
use nsscache_common::{Error, Map, MapFile, Places, Text, shown};
use nsscache_generation::Tally;
use serde::Serialize;

use super::health::{self, HiddenMap, NO_USERS};
use crate::fs::folder_of;
use crate::install::derived::Derived;
use crate::maps::folders::Cache;
use crate::maps::index_state::IndexState;
use crate::policy::PolicyStatus;

#[derive(Default)]
pub struct Status {
    pub maps: Vec<MapStatus>,
    pub policy: Option<PolicyStatus>,
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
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
    /// When that was, in seconds since 1970, and how many entries it skipped.
    pub last_success: Option<u64>,
    pub skipped: Option<u64>,
    pub index: Option<&'static str>,
}

impl Status {
    /// Of the maps that are there.
    pub fn of(cache: Cache<'_>, max_age: Option<Duration>) -> Self {
        let mut status = Self::default();
        status.problems.extend(cache.require_passwd().err().map(|error| error.to_string()));
        status.problems.extend(health::sync_problems(cache, &Map::ALL));
        cache.present().unwrap_or_default().iter().for_each(|file| status.examine(file, max_age));
        status.add_policy(cache.0);
        status
    }

    pub fn add_policy(&mut self, places: Places<'_>) {
        match PolicyStatus::of(places) {
            Ok(state) => self.policy = state,
            Err(error) => self.problems.push(format!("{error:#}")),
        }
        let (problems, warnings) =
            self.policy.as_ref().map(|it| it.findings(places)).unwrap_or_default();
        self.problems.extend(problems);
        self.warnings.extend(warnings);
    }

    /// Adds a map that has to be there.
    pub fn add_required(&mut self, cache: Cache<'_>, map: Map, max_age: Option<Duration>) {
        let mut of_sync = health::sync_problems(cache, &[map]);
        of_sync.retain(|problem| !self.problems.contains(problem));
        self.problems.extend(of_sync);
        self.examine(&cache.file(map), max_age);
    }

    fn examine(&mut self, file: &MapFile<'_>, max_age: Option<Duration>) {
        let (path, problems) = (shown(&file.path()), &mut self.problems);
        let synced = health::outcome_of(&file.path(), file.map).unwrap_or_default();
        let mut status = MapStatus {
            map: file.map.name(),
            file: path.clone(),
            last_success: synced.last_success,
            skipped: synced.skipped.map(|skipped| skipped as u64),
            ..MapStatus::default()
        };
        problems.extend(
            HiddenMap::of(file).filter(|hiding| hiding.is_fault).map(|hiding| hiding.describe()),
        );
        let read = file.stamp().and_then(|stamp| {
            let modified = Duration::from_nanos(stamp.mtime.try_into().unwrap_or_default());
            let (age, sync_age) = (
                health::age(modified),
                synced.last_success.map(Duration::from_secs).map(health::age),
            );
            (status.bytes, status.modified) = (Some(stamp.size), Some(modified.as_secs()));
            status.age_seconds = Some(age.unwrap_or_default().as_secs());
            status.sync_age_seconds = sync_age.flatten().map(|age| age.as_secs());
            let (event, age) = sync_age.map_or(("changed", age), |age| ("synced", age));
            if let Some(limit) = max_age.filter(|&limit| age.is_none_or(|age| age > limit)) {
                let when = age.map_or("in the future".into(), |age| {
                    format!("{} ago", rough_duration(age.as_secs()))
                });
                let (verdict, limit) = (
                    age.map_or("of unknown age", |_| "too old"),
                    humantime::format_duration(limit),
                );
                problems
                    .push(format!("{path}: {verdict}: {event} {when}, and --max-age is {limit}"));
            }
            stamp.check_trust()?;
            file.read(|text| Ok((count_entries(text)?, IndexState::best(file, text))))
        });
        match read {
            Ok((entries, index)) => {
                (status.entries, status.index) = (Some(entries), Some(index.name()));
                problems.extend(
                    Derived::of(file.map, folder_of(&file.path()))
                        .iter()
                        .flat_map(Derived::problems),
                );
                problems.extend(
                    (file.map == Map::Passwd && entries == 0).then(|| format!("{path} {NO_USERS}")),
                );
            }
            // A probe need not run as root.
            Err(Error::System(Errno::EACCES)) if file.map.is_secret() => {}
            Err(error) => problems.push(format!("{path}: {error}")),
        }
        self.maps.push(status);
    }
}

fn count_entries(text: &Text) -> nsscache_common::Result<u64> {
    text.read_consistently(|| {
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
pub fn rough_duration(seconds: u64) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}
