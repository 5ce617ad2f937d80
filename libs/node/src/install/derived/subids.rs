//! `/etc/subuid` and `/etc/subgid`, where the machine's own lines stay. useradd sorts these files,
//! so no comment can mark ours, and a state file beside them does.

use std::collections::HashSet;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use nsscache_common::record::{Record, Subid};
use nsscache_common::{Escaped, Map, MapFile, Places, count};

use crate::fs::changes::Changes;
use crate::fs::{read_if_present, read_trusted};
use crate::maps::entries::Entries;
use crate::state::StateFile;

pub const MAPS: [Map; 2] = [Map::Subuid, Map::Subgid];

/// The map to whose ids those of `map` are subordinate.
pub fn kind(map: Map) -> Option<Map> {
    MAPS.into_iter().zip([Map::Passwd, Map::Group]).find(|it| it.0 == map).map(|it| it.1)
}

/// Plans the file from the text that lookups would find. Returns a warning if ranges are left out.
pub fn plan(map: Map, changes: &mut Changes) -> Result<Option<String>> {
    let text = read_trusted(&MapFile::new(map, Places::Standard).path())?;
    merge(map, &text.unwrap_or_default(), changes)
}

pub fn plan_removing(changes: &mut Changes) -> Result<()> {
    MAPS.into_iter().try_for_each(|map| merge(map, b"", changes).map(drop))
}

fn merge(map: Map, text: &[u8], changes: &mut Changes) -> Result<Option<String>> {
    let (path, state) = (format!("/etc/{}", map.name()), StateFile::subid_lines(map));
    let recorded = match state.read()? {
        None if text.is_empty() => return Ok(None),
        recorded => recorded.unwrap_or_default(),
    };
    let present = read_if_present(Path::new(&path))?.unwrap_or_default();
    let was_ours: HashSet<_> = recorded.lines().collect();
    let local: Vec<_> = present.lines().filter(|line| !was_ours.contains(line)).collect();
    let (ours, withheld) = without_overlaps(text, &local, local_ids(map));

    let wanted = || local.iter().copied().chain(ours.iter().map(Vec::as_slice));
    let (in_file, kept): (HashSet<_>, HashSet<_>) = (present.lines().collect(), wanted().collect());
    // Our lines are recorded first, along with those that are about to go, so that after a crash
    // none passes for the machine's.
    if !text.is_empty() {
        let going = recorded.lines().filter(|line| in_file.contains(line) && !kept.contains(line));
        let lines = joined(ours.iter().map(Vec::as_slice).chain(going));
        StateFile::subid_lines(map).plan(changes, Some(lines))?;
    }
    if in_file != kept {
        changes.edit(&path, Some(joined(wanted())))?;
    }
    if text.is_empty() {
        changes.remove(state.path)?;
    }
    Ok(withheld.first().map(|first| {
        let (ranges, first) = (count(withheld.len(), "range"), Escaped(first));
        format!("{path} lacks {ranges} that would overlap this machine's own lines or accounts, first that of {first}")
    }))
}

fn local_ids(map: Map) -> Vec<u32> {
    let Some(kind) = kind(map) else { return Vec::new() };
    Entries::local(kind).lines().filter_map(|(_, line)| kind.keys(line.ok()?).ok()?.id).collect()
}

/// Returns the lines of `text` that overlap nothing local, and the names of those that are withheld.
pub(crate) fn without_overlaps<'a>(
    text: &'a [u8],
    local_lines: &[&[u8]],
    local_ids: Vec<u32>,
) -> (Vec<Vec<u8>>, Vec<&'a [u8]>) {
    let local: Vec<_> = local_lines.iter().filter_map(|line| Subid::parse(line).ok()).collect();
    let accounts = local_ids.into_iter().map(|id| id..id + 1);
    let taken: Vec<Range<u32>> = local.iter().map(|it| it.ids.clone()).chain(accounts).collect();
    let (mut lines, mut withheld) = (Vec::new(), Vec::new());
    for Subid { name, ids } in text.lines().filter_map(|line| Subid::parse(line).ok()) {
        if !taken.iter().any(|own| own.start < ids.end && ids.start < own.end) {
            lines.push([name, format!(":{}:{}", ids.start, ids.len()).as_bytes()].concat());
        } else if !local.iter().any(|own| (own.name, &own.ids) == (name, &ids)) {
            withheld.push(name);
        }
    }
    (lines, withheld)
}

fn joined<'a>(lines: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    bstr::concat(lines.flat_map(|line| [line, b"\n"]))
}
