//! The faults of netgroups, subordinate ids and sudo rules.

use std::collections::{BTreeSet, HashSet};

use crate::install::derived::subids;
use crate::maps::entries::Entries;
use crate::system::sudoers;
use nsscache_common::record::{Netgroup, NetgroupMember, Subid};
use nsscache_common::{Escaped, Map};

use super::{Maps, Notes};

pub fn check_netgroups(entries: &Entries, notes: &mut Notes<'_>) {
    let local = Entries::local(Map::Netgroup);
    let known: HashSet<_> =
        entries.records().chain(local.records()).map(|it: Netgroup<'_>| it.name).collect();
    for (number, Netgroup { name, mut members }) in entries.numbered() {
        for member in members.by_ref() {
            if let NetgroupMember::Nested(inner) = member
                && !known.contains(inner)
            {
                notes.warning(
                    number,
                    format!("{} lists the unknown netgroup {}", Escaped(name), Escaped(inner)),
                );
            }
        }
        if !members.0.is_empty() {
            notes.error(
                number,
                format!("{} ends early, at a triple that is not whole", Escaped(name)),
            );
        }
    }
}

pub fn check_ranges(map: Map, entries: &Entries, maps: &Maps, notes: &mut Notes<'_>) {
    let Some(kind) = subids::kind(map) else { return };
    let lines = maps.get(&kind).into_iter().flatten().flat_map(Entries::lines);
    let in_use: BTreeSet<_> =
        lines.filter_map(|(_, line)| kind.keys(line.ok()?).ok()?.id).collect();
    let mut ranges: Vec<(u64, Subid<'_>)> = entries.numbered().collect();
    ranges.sort_by_key(|(_, it)| it.ids.start);
    let (mut end, mut furthest) = (0, 0);
    for (number, Subid { name, ids }) in ranges {
        if ids.start < end {
            notes.error(
                number,
                format!("the range of {} overlaps that on line {furthest}", Escaped(name)),
            );
        }
        if let Some(id) = in_use.range(ids.clone()).next() {
            notes.error(
                number,
                format!("the range of {} holds {id}, an id in {}", Escaped(name), kind.name()),
            );
        }
        (end, furthest) = (end, furthest).max((ids.end, number));
    }
}

pub fn check_sudo_rules(entries: &Entries, notes: &mut Notes<'_>) {
    let text = bstr::concat(entries.lines().filter_map(|(_, line)| line.ok()));
    if let Err(error) = sudoers::check_for_this_sudo(&text) {
        notes.error(None, format!("{error:#}"));
    }
}
