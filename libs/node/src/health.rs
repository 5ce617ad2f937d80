//! The faults that `status`, `check` and `doctor` each have to see.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use nsscache_common::clock::{is_in_the_future, now};
use nsscache_common::{Map, MapFile, Place, Places, Stamp, shown};
use nsscache_generation::Generation;

use crate::fs::{folder_of, read_trusted};
use crate::maps::folders::{Cache, is_standard};
use crate::state::outcome::{self, Outcome};
use crate::state::running::{self, Unfinished};
use crate::state::{LEDGER, publisher};

pub const NO_USERS: &str = "has no valid user";
const HANGS: &str = "the last sync hangs: it has been running for longer than max_run_seconds";
const IN_THE_FUTURE: &str =
    "the last good sync lies in the future, so its age is unknown; check the clock";

/// How long ago that was, or `None` if it lies in the future.
pub fn age(since_1970: Duration) -> Option<Duration> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    (!is_in_the_future(since_1970.as_secs())).then(|| now.saturating_sub(since_1970))
}

/// The outcome of the sync or pull that writes this very text.
pub fn outcome_of(text: &Path, map: Map) -> Option<Outcome> {
    // Images link `/etc/<map>.cache` to the folder that is synced.
    let mut paths = [text.into()].into_iter().chain(fs::canonicalize(text));
    paths.find_map(|path| outcome::read(folder_of(&path)).ok()?.remove(map.name()))
}

/// The maps, with the time of their last sync or pull. Another program's are as old as the last that
/// it wrote, or as `synced_at` if it notes its good runs.
pub fn read_generation(cache: Cache<'_>, synced_at: Option<u64>) -> Result<Generation> {
    // The time comes first, so that a sync that ends meanwhile cannot lend its time to older texts.
    let files = cache.present()?;
    let outcomes = files.iter().filter_map(|it| outcome_of(&it.path(), it.map));
    let read_at = outcomes.map(|outcome| outcome.last_success.unwrap_or_default()).min();
    let written =
        files.iter().filter_map(|it| u64::try_from(it.stamp().ok()?.mtime / 1_000_000_000).ok());
    let read_at = read_at.or(written.chain(synced_at).max().map(|it| it.min(now())));
    Ok(Generation {
        texts: cache.texts()?,
        read_at: read_at.unwrap_or_default(),
        ..Generation::default()
    })
}

/// The sync's ledger, if it writes these maps.
pub fn read_ledger(cache: Cache<'_>) -> Result<Option<Vec<u8>>> {
    read_trusted(&LEDGER.at(&folder_of_maps(cache)).path)
}

pub fn folder_of_maps(cache: Cache<'_>) -> PathBuf {
    let first = cache.present().ok().and_then(|files| Some(files.first()?.path()));
    folder_of(&first.unwrap_or_else(|| cache.file(Map::Passwd).path())).into()
}

/// What is wrong with the last sync of these maps.
pub fn sync_problems(cache: Cache<'_>, maps: &[Map]) -> Vec<String> {
    let (mut problems, mut folders) = (Vec::new(), BTreeSet::new());
    for &map in maps {
        let used = cache.file(map).path();
        // A first run that failed has left no map to tell its folder by.
        let others = cache.0.texts(map).map(Place::to_path_buf).chain(fs::canonicalize(&used));
        let paths: Vec<_> = [used.clone()].into_iter().chain(others).collect();
        folders.extend(paths.iter().map(|path| folder_of(path).to_owned()));
        let Some(outcome) = paths.iter().find_map(|path| outcome_of(path, map)) else { continue };
        problems.extend(lateness(&outcome));
        problems.extend(outcome.failure.map(|failure| format!("the last sync failed: {failure}")));
    }
    for folder in folders {
        problems.extend(outcome::read(&folder).err().map(|error| format!("{error:#}")));
        problems.extend(publisher::held_in(&folder));
        problems.extend(running::unfinished(&folder).map(|run| match run {
            Unfinished::Abandoned => format!("the last sync failed: {}", running::ABANDONED),
            Unfinished::Overdue => HANGS.into(),
        }));
    }
    let mut seen = BTreeSet::new();
    problems.retain(|problem| seen.insert(problem.clone()));
    problems
}

fn lateness(outcome: &Outcome) -> Option<String> {
    if outcome.last_success.is_some_and(is_in_the_future) {
        return Some(IN_THE_FUTURE.into());
    } else if outcome.stated_at.is_some_and(is_in_the_future) {
        return Some("the publisher's time lies in the future; check both clocks".into());
    }
    let (age, limit) = (now().saturating_sub(outcome.last_success?), outcome.overdue_after?);
    let limit = humantime::format_duration(Duration::from_secs(limit));
    (age > limit.get_ref().as_secs()).then(|| {
        format!("news is overdue: the directory was last read over {limit} ago; check the sync, the pull and the clocks")
    })
}

/// A text in `/etc` that lookups find before another in `/etc/nsscache`.
pub struct HiddenMap {
    pub used: PathBuf,
    pub hidden: PathBuf,
    /// Whether the hidden one is the one that is kept up to date.
    pub is_fault: bool,
}

impl HiddenMap {
    pub fn of(file: &MapFile<'_>) -> Option<Self> {
        let mut found = Places::Standard
            .texts(file.map)
            .filter_map(|it| Some((it.to_path_buf(), Stamp::at(it).ok()?)));
        let ((used, used_stamp), (hidden, hidden_stamp)) = found.next().zip(found.next())?;
        if !is_standard(file) || used_stamp == hidden_stamp {
            return None;
        }
        let differs = || {
            used_stamp.size != hidden_stamp.size || fs::read(&used).ok() != fs::read(&hidden).ok()
        };
        let is_fault = match [&used, &hidden].map(|path| outcome_of(path, file.map)) {
            [None, None] => hidden_stamp.mtime > used_stamp.mtime && differs(),
            [used, hidden] => used.map(|it| it.last_success) < hidden.map(|it| it.last_success),
        };
        Some(Self { used, hidden, is_fault })
    }

    pub fn describe(&self) -> String {
        let effect = if self.is_fault { ", which is the one that is kept up to date" } else { "" };
        format!("{} hides {}{effect}", shown(&self.used), shown(&self.hidden))
    }
}
