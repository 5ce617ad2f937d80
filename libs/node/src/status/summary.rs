//! Each map's figures, and whether it is usable and young enough.

use std::collections::HashSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use nix::errno::Errno;
use nsscache_common::access::{FOLDER, folder_of_rules};
use nsscache_common::{Error, Map, MapFile, Places, Stamp, Text, shown};
use nsscache_generation::entry_name;
use serde::Serialize;

use super::policy::PolicyStatus;
use crate::fs::folder_of;
use crate::health::{self, HiddenMap, NO_USERS};
use crate::install::derived::Derived;
use crate::maps::folders::Cache;
use crate::maps::index_state::IndexState;
use crate::state::serial::Serial;
use crate::state::sessions::SessionRecord;
use crate::state::slurm::{self, SlurmRecord};

#[derive(Default)]
pub struct Status {
    pub maps: Vec<MapStatus>,
    pub policy: Option<PolicyStatus>,
    /// That of the feed which this machine pulls or publishes.
    pub serial: Option<u64>,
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
    /// When the text last changed, in seconds since 1970.
    pub modified: Option<u64>,
    pub age_seconds: Option<u64>,
    /// The time since the last good sync, where a sync or a pull runs.
    pub sync_age_seconds: Option<u64>,
    /// When that was, in seconds since 1970, and how many entries it skipped.
    pub last_success: Option<u64>,
    pub skipped: Option<u64>,
    pub index: Option<&'static str>,
}

impl Status {
    /// Examines the maps that are there. The caller adds the policy.
    pub fn of_maps(cache: Cache<'_>, max_age: Option<Duration>) -> Self {
        let mut status = Self::default();
        status.problems.extend(cache.require_passwd().err().map(|error| error.to_string()));
        status.problems.extend(health::sync_problems(cache, &Map::ALL));
        cache.present().unwrap_or_default().iter().for_each(|file| status.examine(file, max_age));
        status
    }

    pub fn add_policy(&mut self, policy: Result<Option<PolicyStatus>>, places: Places<'_>) {
        match policy {
            Ok(None) => {}
            Ok(Some(policy)) => {
                let (problems, warnings) = policy.findings(places);
                self.problems.extend(problems);
                self.warnings.extend(warnings);
                self.policy = Some(policy);
            }
            Err(error) => self.problems.push(format!("{error:#}")),
        }
    }

    /// Adds why somebody who is shut out still has a session, or Slurm does not follow the maps.
    pub fn add_leavers(&mut self, places: Places<'_>) {
        let folder = folder_of_rules(places);
        let of_sessions = SessionRecord::read(folder).ok().flatten().map(|it| it.problems);
        let is_this_machines = folder == Path::new(FOLDER);
        let of_slurm =
            SlurmRecord::read(Path::new(slurm::FOLDER)).ok().flatten().filter(|_| is_this_machines);
        self.problems.extend(of_sessions.into_iter().flatten());
        self.problems.extend(
            of_slurm.into_iter().flat_map(|it| it.problems).map(|it| format!("slurm: {it}")),
        );
    }

    pub fn add_serial(&mut self, folder: &Path) {
        let Some(Serial { serial, rolled_back_to }) = Serial::read(folder) else { return };
        self.serial = Some(serial);
        self.warnings.extend(rolled_back_to.map(|it| {
            format!("the feed is rolled back to serial {it}, so only revocations pass until `nsscachectl resume`")
        }));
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
        let hidden = HiddenMap::of(file).filter(|hidden| hidden.is_fault);
        problems.extend(hidden.as_ref().map(HiddenMap::describe));
        let read = file.stamp().and_then(|stamp| {
            problems.extend(status.set_ages(&stamp, max_age));
            stamp.check_trust()?;
            file.read(|text| Ok((count_entries(text)?, IndexState::best(file, text))))
        });
        match read {
            Ok((entries, index)) => {
                (status.entries, status.index) = (Some(entries), Some(index.name()));
                if let Some(derived) = Derived::of(file.map, folder_of(&file.path())) {
                    problems.extend(derived.problems());
                }
                if file.map == Map::Passwd && entries == 0 {
                    problems.push(format!("{path} {NO_USERS}"));
                }
            }
            // A probe need not run as root.
            Err(Error::System(Errno::EACCES)) if file.map.is_secret() => {}
            Err(error) => problems.push(format!("{path}: {error}")),
        }
        self.maps.push(status);
    }
}

impl MapStatus {
    /// Sets the size and the ages, and returns a problem unless the map is within `max_age`.
    fn set_ages(&mut self, stamp: &Stamp, max_age: Option<Duration>) -> Option<String> {
        let modified = Duration::from_nanos(stamp.mtime.try_into().unwrap_or_default());
        let age = health::age(modified);
        let sync_age = self.last_success.map(Duration::from_secs).map(health::age);
        (self.bytes, self.modified) = (Some(stamp.size), Some(modified.as_secs()));
        self.age_seconds = Some(age.unwrap_or_default().as_secs());
        self.sync_age_seconds = sync_age.flatten().map(|age| age.as_secs());

        let (event, age) = sync_age.map_or(("changed", age), |age| ("synced", age));
        let fault = match age {
            Some(age) if age <= max_age? => return None,
            Some(age) => format!("too old: {event} {} ago", rough_duration(age.as_secs())),
            None => format!("of unknown age: {event} in the future"),
        };
        let limit = humantime::format_duration(max_age?);
        Some(format!("{}: {fault}, and --max-age is {limit}", self.file))
    }
}

fn count_entries(text: &Text) -> nsscache_common::Result<u64> {
    text.read_consistently(|| {
        let mut names = HashSet::new();
        text.each_line(|_, line, dropped| {
            names.extend(entry_name(text.map(), line).filter(|_| dropped.is_none()).map(Vec::from));
        })?;
        Ok(names.len() as u64)
    })
}

/// Uses the largest unit that fits twice.
pub fn rough_duration(seconds: u64) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}
