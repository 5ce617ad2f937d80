//! `/etc/subuid` and `/etc/subgid`, where the machine's own lines stay. useradd sorts these files,
//! so no comment can mark ours, and a record beside them does.

use std::collections::HashSet;
use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use bstr::ByteSlice;
use nsscache_common::record::{Record, Subid};
use nsscache_common::{Escaped, Map, MapFile, Places, count};

use super::Plan;
use crate::fs::changes::Changes;
use crate::fs::read_if_present;
use crate::install::parts::read_trusted;
use crate::maps::entries::Entries;
use crate::state::lock::{self, Locked};

/// As long as shadow's tools wait for it.
const LOCK_LIMIT: Duration = Duration::from_secs(15);

/// The map whose ids these are subordinate to.
pub fn kind(map: Map) -> Option<Map> {
    [(Map::Subuid, Map::Passwd), (Map::Subgid, Map::Group)]
        .into_iter()
        .find(|it| it.0 == map)
        .map(|it| it.1)
}

/// That of `lckpwdf`, which useradd and usermod hold while they write.
pub(crate) fn lock() -> Result<File> {
    let start = Instant::now();
    loop {
        match lock::take_pid_file(Some("/etc/.pwd.lock"), false) {
            Err(error) if error.is::<Locked>() && start.elapsed() < LOCK_LIMIT => {
                sleep(Duration::from_millis(50))
            }
            Err(error) if error.is::<Locked>() => {
                anyhow::bail!("another program keeps /etc/.pwd.lock")
            }
            taken => return taken,
        }
    }
}

/// By the map that lookups would find.
pub(super) fn plan(map: Map, plan: &mut Plan) -> Result<()> {
    let text = read_trusted(&MapFile::new(map, Places::Standard).path(), usize::MAX)?;
    merge(map, &text.unwrap_or_default(), plan)
}

/// For `enable`, whose other changes come with it. Gives the warnings.
pub fn plan_adding(changes: &mut Changes) -> Result<Vec<String>> {
    let mut both = Plan::default();
    [Map::Subuid, Map::Subgid].into_iter().try_for_each(|map| plan(map, &mut both))?;
    changes.extend(both.changes);
    Ok(both.warnings)
}

pub fn plan_removing(changes: &mut Changes) -> Result<()> {
    let mut both = Plan::default();
    [Map::Subuid, Map::Subgid].into_iter().try_for_each(|map| merge(map, b"", &mut both))?;
    changes.extend(both.changes);
    Ok(())
}

fn merge(map: Map, text: &[u8], plan: &mut Plan) -> Result<()> {
    let (path, record_path) =
        (format!("/etc/{}", map.name()), format!("/etc/.nsscache-{}-1", map.name()));
    let record = read_if_present(Path::new(&record_path))?;
    if text.is_empty() && record.is_none() {
        return Ok(());
    }
    let (record, present) =
        (record.unwrap_or_default(), read_if_present(Path::new(&path))?.unwrap_or_default());
    let was_ours: HashSet<_> = record.lines().collect();
    let own: Vec<_> = present.lines().filter(|line| !was_ours.contains(line)).collect();
    let own_ranges: Vec<_> = own.iter().filter_map(|line| Subid::parse(line).ok()).collect();
    let accounts = kind(map).map(|kind| (kind, Entries::local(kind)));
    let own_ids = accounts
        .iter()
        .flat_map(|(kind, all)| all.lines().filter_map(|(_, line)| kind.keys(line.ok()?).ok()?.id));
    let taken: Vec<Range<u32>> =
        own_ranges.iter().map(|it| it.ids.clone()).chain(own_ids.map(|id| id..id + 1)).collect();

    let (mut ours, mut withheld) = (Vec::new(), Vec::new());
    for Subid { name, ids } in text.lines().filter_map(|line| Subid::parse(line).ok()) {
        if !taken.iter().any(|own| own.start < ids.end && ids.start < own.end) {
            ours.push([name, format!(":{}:{}", ids.start, ids.len()).as_bytes()].concat());
        } else if !own_ranges.iter().any(|own| (own.name, &own.ids) == (name, &ids)) {
            withheld.push(name);
        }
    }
    plan.warnings.extend(withheld.first().map(|first| {
        let (ranges, first) = (count(withheld.len(), "range"), Escaped(first));
        format!("{path} lacks {ranges} that would overlap this machine's own lines or accounts, first that of {first}")
    }));

    let joined =
        |lines: &mut dyn Iterator<Item = &[u8]>| bstr::concat(lines.flat_map(|line| [line, b"\n"]));
    let wanted = || own.iter().copied().chain(ours.iter().map(Vec::as_slice));
    let in_file: HashSet<_> = present.lines().collect();
    let is_in_step = in_file == wanted().collect();
    // First, and with the lines that are about to go, so that after a crash none passes for the machine's.
    let kept: HashSet<_> = wanted().collect();
    let going = record.lines().filter(|line| in_file.contains(line) && !kept.contains(line));
    let noted = joined(&mut ours.iter().map(Vec::as_slice).chain(going));
    let is_over = text.is_empty();
    if !is_over {
        plan.changes.own(&record_path, Some(noted), 0o644)?;
    }
    if !is_in_step {
        plan.changes.edit(&path, Some(joined(&mut wanted())))?;
    }
    if is_over { plan.changes.own(&record_path, None, 0) } else { Ok(()) }
}
