//! The faults that `check` looks for.

mod files;
mod finding;
mod identities;
mod lines;
mod references;
#[cfg(test)]
mod tests;

use nsscache_common::record::Passwd;
use nsscache_common::{Map, MapFile};

use crate::fs::folder_of;
use crate::health::{self, HiddenMap, NO_USERS};
use crate::install::derived::Derived;
use crate::maps::entries::Entries;
use crate::maps::folders::Cache;
use finding::FileReport;
pub use finding::{Finding, Severity};

/// The findings, in the order of files and lines.
pub fn run(cache: Cache<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    check_source(cache, &mut findings);
    let maps = files::read_and_check(cache, &mut findings);
    for (&map, entries) in &maps {
        let Some(entries) = entries else { continue };
        let mut report = FileReport::new(&cache.file(map).path(), &mut findings);
        check_whole_map(&cache.file(map), entries, &mut report);
        lines::check(map, entries, &mut report);
        identities::check(map, entries, &mut report);
        references::check(map, entries, &maps, &mut report);
    }
    findings.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    findings
}

fn check_source(cache: Cache<'_>, findings: &mut Vec<Finding>) {
    let mut report = FileReport::new(&cache.file(Map::Passwd).path(), findings);
    if let Err(error) = cache.require_passwd() {
        report.error(None, error);
    }
    // Old files may still be valid, so it is for `status` and `doctor` to fail on a failed sync.
    for problem in health::sync_problems(cache, &Map::ALL) {
        report.warning(None, problem);
    }
}

fn check_whole_map(file: &MapFile<'_>, entries: &Entries, report: &mut FileReport<'_>) {
    if file.map == Map::Passwd && entries.records::<Passwd<'_>>().next().is_none() {
        report.error(None, format!("it {NO_USERS}"));
    }
    if let Some(hidden) = HiddenMap::of(file) {
        let severity = if hidden.is_fault { Severity::Error } else { Severity::Warning };
        report.add(severity, None, hidden.describe());
    }
    let derived = Derived::of(file.map, folder_of(&file.path())).map(|it| it.problems());
    derived.into_iter().flatten().for_each(|problem| report.error(None, problem));
}
