//! The faults that `check` looks for.

mod files;
mod identities;
mod lines;
mod other_maps;
mod references;

use std::collections::BTreeMap;
use std::fmt;
use std::path::Path;

use crate::fs::folder_of;
use crate::install::derived::Derived;
use crate::maps::entries::Entries;
use crate::maps::folders::Cache;
use crate::status::health::{self, HiddenMap, NO_USERS};
use nsscache_common::record::Passwd;
use nsscache_common::{Map, shown};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Serialize)]
pub struct Finding {
    pub severity: Severity,
    file: String,
    line: Option<u64>,
    cause: String,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = self.line.map(|line| format!(":{line}")).unwrap_or_default();
        let severity = if self.severity == Severity::Error { "error" } else { "warning" };
        write!(f, "{}{line}: {severity}: {}", self.file, self.cause)
    }
}

/// Collects the findings about one file.
struct Notes<'a> {
    findings: &'a mut Vec<Finding>,
    file: String,
}

impl<'a> Notes<'a> {
    fn on(path: &Path, findings: &'a mut Vec<Finding>) -> Self {
        Self { findings, file: shown(path) }
    }

    fn add(&mut self, severity: Severity, line: impl Into<Option<u64>>, cause: impl ToString) {
        self.findings.push(Finding {
            severity,
            file: self.file.clone(),
            line: line.into(),
            cause: cause.to_string(),
        });
    }

    fn error(&mut self, line: impl Into<Option<u64>>, cause: impl ToString) {
        self.add(Severity::Error, line, cause);
    }

    fn warning(&mut self, line: impl Into<Option<u64>>, cause: impl ToString) {
        self.add(Severity::Warning, line, cause);
    }
}

/// The maps that are there. One that could not be read has no entries.
type Maps = BTreeMap<Map, Option<Entries>>;

/// The findings, in the order of files and lines.
pub fn run(cache: Cache<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(error) = cache.require_passwd() {
        Notes::on(&cache.file(Map::Passwd).path(), &mut findings).error(None, error);
    }
    // The files may be sound, if old, so this is for `status` and `doctor` to fail on.
    for problem in health::sync_problems(cache, &Map::ALL) {
        Notes::on(&cache.file(Map::Passwd).path(), &mut findings).warning(None, problem);
    }
    let maps: Maps = Map::ALL
        .into_iter()
        .filter_map(|map| Some((map, files::check(&cache.file(map), &mut findings)?)))
        .collect();
    for (&map, entries) in &maps {
        let Some(entries) = entries else { continue };
        let mut notes = Notes::on(&cache.file(map).path(), &mut findings);
        if map == Map::Passwd && entries.records::<Passwd<'_>>().next().is_none() {
            notes.error(None, format!("it {NO_USERS}"));
        }
        if let Some(hiding) = HiddenMap::of(&cache.file(map)) {
            notes.add(
                if hiding.is_fault { Severity::Error } else { Severity::Warning },
                None,
                hiding.describe(),
            );
        }
        for problem in
            Derived::of(map, folder_of(&cache.file(map).path())).iter().flat_map(Derived::problems)
        {
            notes.error(None, problem);
        }
        lines::check(map, entries, &mut notes);
        identities::check(map, entries, &mut notes);
        references::check(map, entries, &maps, &mut notes);
    }
    findings.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    findings
}
