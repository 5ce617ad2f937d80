//! The faults of netgroups, subordinate ids and sudo rules.

use std::collections::{BTreeSet, HashSet};

use nsscache_common::record::{Netgroup, NetgroupMember, Subid};
use nsscache_common::{Escaped, Map};

use super::files::Maps;
use super::finding::FileReport;
use crate::install::derived::subids;
use crate::maps::entries::Entries;
use crate::system::sudoers;

pub fn check_netgroups(entries: &Entries, report: &mut FileReport<'_>) {
    let local = Entries::local(Map::Netgroup);
    let known: HashSet<_> =
        entries.records().chain(local.records()).map(|it: Netgroup<'_>| it.name).collect();
    for (number, Netgroup { name, mut members }) in entries.numbered() {
        let name = Escaped(name);
        for member in members.by_ref() {
            if let NetgroupMember::Nested(inner) = member
                && !known.contains(inner)
            {
                let inner = Escaped(inner);
                report.warning(number, format!("{name} lists the unknown netgroup {inner}"));
            }
        }
        if !members.0.is_empty() {
            report.error(number, format!("{name} ends early, at a triple that is not whole"));
        }
    }
}

pub fn check_ranges(map: Map, entries: &Entries, maps: &Maps, report: &mut FileReport<'_>) {
    let Some(kind) = subids::kind(map) else { return };
    let lines = maps.get(&kind).into_iter().flatten().flat_map(Entries::lines);
    let in_use: BTreeSet<_> =
        lines.filter_map(|(_, line)| kind.keys(line.ok()?).ok()?.id).collect();
    let mut ranges: Vec<(u64, Subid<'_>)> = entries.numbered().collect();
    ranges.sort_by_key(|(_, it)| it.ids.start);
    let (mut end, mut furthest) = (0, 0);
    for (number, Subid { name, ids }) in ranges {
        let range = format_args!("the range of {}", Escaped(name));
        if ids.start < end {
            report.error(number, format!("{range} overlaps that on line {furthest}"));
        }
        if let Some(id) = in_use.range(ids.clone()).next() {
            report.error(number, format!("{range} holds {id}, an id in {}", kind.name()));
        }
        (end, furthest) = (end, furthest).max((ids.end, number));
    }
}

pub fn check_sudo_rules(entries: &Entries, report: &mut FileReport<'_>) {
    let text = bstr::concat(entries.lines().filter_map(|(_, line)| line.ok()));
    if let Err(error) = sudoers::check_for_this_sudo(&text) {
        report.error(None, format!("{error:#}"));
    }
}
