//! The files of the sync's history. Each is named after the time of its first run.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nsscache_common::shown;
use nsscache_generation::history::{Edit, Run, RunKind, parse_runs, to_text};

use crate::fs::read_trusted;

const FOLDER: &str = ".nsscache-history-1";
const DAY: u64 = 86_400;

/// The oldest file goes whole, so each is a small part of the whole.
const FILES_AT_LEAST: u64 = 16;

pub struct History {
    folder: PathBuf,
    days: u64,
    max_bytes: u64,
}

struct File {
    start: u64,
    bytes: u64,
    path: PathBuf,
}

impl History {
    pub fn new(parent: &Path, days: u64, max_bytes: u64) -> Self {
        Self { folder: parent.join(FOLDER), days, max_bytes }
    }

    /// `edits` is `None` if there were no maps before. Without a feed's `serial`, the runs are counted.
    pub fn add(&self, at: u64, serial: Option<u64>, edits: Option<Vec<Edit>>) -> Result<()> {
        let files = self.files()?;
        let is_quiet = edits.as_ref().is_some_and(Vec::is_empty) && !files.is_empty();
        if self.days > 0 && !is_quiet {
            let kind = if edits.is_some() { RunKind::Next } else { RunKind::First };
            self.append(files.last(), at, serial, (kind, edits.unwrap_or_default()))
                .with_context(|| shown(&self.folder))?;
        }
        self.prune(at).with_context(|| shown(&self.folder))
    }

    /// Notes where a rollback starts or ends.
    pub fn mark(&self, at: u64, serial: u64, kind: RunKind) -> Result<()> {
        self.append(self.files()?.last(), at, Some(serial), (kind, Vec::new()))
            .with_context(|| shown(&self.folder))
    }

    /// The oldest comes first.
    pub fn runs(&self) -> Result<Vec<Run>> {
        let texts =
            self.files()?.into_iter().map(|it| Ok(read_trusted(&it.path)?.unwrap_or_default()));
        Ok(parse_runs(&texts.collect::<Result<Vec<_>>>()?.concat()))
    }

    fn append(
        &self,
        last: Option<&File>,
        at: u64,
        serial: Option<u64>,
        (kind, edits): (RunKind, Vec<Edit>),
    ) -> Result<()> {
        let counted = || {
            let text = last.and_then(|it| read_trusted(&it.path).ok()?).unwrap_or_default();
            parse_runs(&text).last().map_or(1, |run| run.serial + 1)
        };
        let text = to_text(&Run { at, serial: serial.unwrap_or_else(counted), kind, edits });
        let has_room =
            |it: &&File| at < it.start + DAY && it.bytes < self.max_bytes / FILES_AT_LEAST;
        let start =
            last.map_or(at, |it| if has_room(&it) { it.start } else { at.max(it.start + 1) });
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let path = self.folder.join(start.to_string());
        Ok(OpenOptions::new().create(true).append(true).mode(0o600).open(path)?.write_all(&text)?)
    }

    /// The last file stays however old it is, since it has the present serial.
    fn prune(&self, now: u64) -> Result<()> {
        let (files, mut total) = (self.files()?, 0);
        for (age, File { start, bytes, path }) in files.iter().rev().enumerate() {
            total += bytes;
            let is_old = (age > 0 && start + DAY.saturating_mul(self.days.saturating_add(1)) < now)
                || self.days == 0;
            if is_old || total > self.max_bytes {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn files(&self) -> Result<Vec<File>> {
        if !self.folder.exists() {
            return Ok(Vec::new());
        }
        let file = |it: fs::DirEntry| {
            Some(File {
                start: it.file_name().to_str()?.parse().ok()?,
                bytes: it.metadata().ok()?.len(),
                path: it.path(),
            })
        };
        let found = fs::read_dir(&self.folder).with_context(|| shown(&self.folder))?;
        let mut files = Vec::from_iter(found.flatten().filter_map(file));
        files.sort_unstable_by_key(|it| it.start);
        Ok(files)
    }
}

/// The runs that have come after this serial.
pub fn runs_after(runs: &[Run], serial: u64) -> Result<&[Run]> {
    // A new feed counts from 1 again.
    let starts_anew = |&at: &usize| {
        runs[at].kind == RunKind::First || (at > 0 && runs[at].serial < runs[at - 1].serial)
    };
    let known = &runs[(0..runs.len()).rfind(starts_anew).unwrap_or(0)..];
    let oldest = known.first().context("there is no history yet")?.serial;
    ensure!(oldest <= serial, "the history goes back only to serial {oldest}");
    Ok(&known[known.partition_point(|run| run.serial <= serial)..])
}

/// Whether the feed had an earlier generation's accounts under this serial.
pub fn was_rolled_back(runs: &[Run], serial: u64) -> bool {
    let decides = |run: &&Run| match run.kind {
        RunKind::Rollback => run.serial <= serial,
        RunKind::Resume => run.serial < serial,
        RunKind::First | RunKind::Next => false,
    };
    runs.iter().rfind(decides).is_some_and(|run| run.kind == RunKind::Rollback)
}

#[cfg(test)]
mod tests {
    use nsscache_common::Map;

    use super::*;

    #[test]
    fn it_keeps_its_days_within_its_size() {
        let folder = tempfile::tempdir().unwrap();
        let edit = || {
            Some(vec![Edit {
                map: Map::Passwd,
                name: "a".into(),
                old: vec![],
                new: vec![b'x'; 100],
            }])
        };
        let serials =
            |history: &History| Vec::from_iter(history.runs().unwrap().iter().map(|it| it.serial));
        let history = History::new(folder.path(), 3, 1 << 20);
        (1..=9).for_each(|day| history.add(day * DAY, None, edit()).unwrap());
        history.add(9 * DAY, None, Some(Vec::new())).unwrap();
        assert_eq!(serials(&history), [5, 6, 7, 8, 9]);
        let runs = history.runs().unwrap();
        assert_eq!(runs_after(&runs, 7).unwrap().len(), 2);
        assert!(runs_after(&runs, 4).is_err_and(|it| it.to_string().ends_with("only to serial 5")));

        let small = History::new(folder.path(), 3, 300);
        small.add(9 * DAY, Some(20), edit()).unwrap();
        assert_eq!(serials(&small), [9, 20]);
        history.mark(9 * DAY, 22, RunKind::Rollback).unwrap();
        history.mark(9 * DAY, 24, RunKind::Resume).unwrap();
        let runs = history.runs().unwrap();
        assert_eq!(Vec::from_iter((20..27).filter(|&it| was_rolled_back(&runs, it))), [22, 23, 24]);
    }
}
