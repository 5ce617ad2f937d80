//! What the lines of a map refer to: users, netgroups, ids, and the rules of sudo.

use std::collections::{BTreeSet, HashSet};

use nsscache_common::record::{
    Group, Gshadow, Names, Netgroup, NetgroupMember, Passwd, Record, Shadow, Sshkey, Subid,
};
use nsscache_common::{Escaped, Map, count, key_list};

use super::files::Maps;
use super::finding::FileReport;
use crate::install::derived::subids;
use crate::maps::entries::Entries;
use crate::system::sudoers;

pub fn check(map: Map, entries: &Entries, maps: &Maps, report: &mut FileReport<'_>) {
    let none = Entries::default();
    let local = Entries::local(Map::Passwd);
    // A passwd map that cannot be read has its own finding, and would make every user unknown.
    let directory = maps.get(&Map::Passwd).map_or(Some(&none), Option::as_ref);
    let users = || {
        directory.map(|directory| &names::<Passwd<'_>>(directory) | &names::<Passwd<'_>>(&local))
    };
    match map {
        Map::Passwd => check_shadow_entries(entries, maps, report),
        Map::Group => {
            let lists = entries.numbered::<Group<'_>>().map(|(at, it)| (at, it.name, it.members));
            check_members(lists, users(), report);
        }
        Map::Netgroup => check_netgroups(entries, report),
        Map::Subuid | Map::Subgid => check_ranges(map, entries, maps, report),
        Map::Gshadow => {
            let lists = entries.numbered::<Gshadow<'_>>().flat_map(|(number, group)| {
                [(number, group.name, group.admins), (number, group.name, group.members)]
            });
            check_members(lists, users(), report);
        }
        Map::Sshkey => check_key_owners(entries, users().as_ref(), report),
        Map::Sudoers => check_sudo_rules(entries, report),
        Map::Shadow | Map::Host | Map::Automount | Map::Origin => {}
        Map::Shutout | Map::Names | Map::Identity | Map::Access => {}
    }
}

/// Each list comes with its line's number and its group's name.
fn check_members<'a>(
    lists: impl Iterator<Item = (u64, &'a [u8], Names<'a>)>,
    users: Option<HashSet<&[u8]>>,
    report: &mut FileReport<'_>,
) {
    let Some(users) = users else { return };
    for (number, group, members) in lists {
        for member in members.filter(|member| !users.contains(member)) {
            let (group, member) = (Escaped(group), Escaped(member));
            report.warning(number, format!("{group} lists the unknown user {member}"));
        }
    }
}

fn names<'a, R: Record<'a>>(entries: &'a Entries) -> HashSet<&'a [u8]> {
    entries.records().map(|record: R| record.keys().name).collect()
}

fn check_shadow_entries(passwd: &Entries, maps: &Maps, report: &mut FileReport<'_>) {
    const EFFECT: &str = "so pam_unix refuses even a login by key";
    let mut with_x = passwd.numbered::<Passwd<'_>>().filter(|(_, user)| user.password == b"x");
    match maps.get(&Map::Shadow) {
        Some(Some(shadow)) => {
            let local = Entries::local(Map::Shadow);
            let shadowed = &names::<Shadow<'_>>(shadow) | &names::<Shadow<'_>>(&local);
            for (number, user) in with_x.filter(|(_, user)| !shadowed.contains(user.name)) {
                let name = Escaped(user.name);
                let cause = format!("{name} has the password x but no shadow entry, {EFFECT}");
                report.error(number, cause);
            }
        }
        Some(None) => {}
        // This gives only one warning, since a site may do without both shadow and PAM.
        None => {
            if let Some((number, _)) = with_x.next() {
                let lines = count(1 + with_x.count(), "line");
                let cause = format!("the password is x on {lines} but there is no shadow map");
                report.warning(number, format!("{cause}, {EFFECT}"));
            }
        }
    }
}

fn check_key_owners(sshkey: &Entries, users: Option<&HashSet<&[u8]>>, report: &mut FileReport<'_>) {
    let has_keys =
        |record: &Sshkey<'_>| key_list::parse(record.value).is_ok_and(|keys| !keys.is_empty());
    for (number, record) in sshkey.numbered().filter(|(_, record)| has_keys(record)) {
        if record.name == b"root" {
            report.error(number, "keys for root");
        } else if users.is_some_and(|users| !users.contains(record.name)) {
            report.warning(number, format!("keys of the unknown user {}", Escaped(record.name)));
        }
    }
}

fn check_netgroups(entries: &Entries, report: &mut FileReport<'_>) {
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

fn check_ranges(map: Map, entries: &Entries, maps: &Maps, report: &mut FileReport<'_>) {
    let Some(kind) = subids::kind(map) else { return };
    let lines = maps.get(&kind).into_iter().flatten().flat_map(Entries::lines);
    let in_use: BTreeSet<_> =
        lines.filter_map(|(_, line)| kind.keys(line.ok()?).ok()?.id).collect();
    let mut ranges: Vec<(u64, Subid<'_>)> = entries.numbered().collect();
    ranges.sort_by_key(|(_, it)| it.ids.start);
    let (mut end, mut furthest) = (0, 0);
    for (number, Subid { name, ids }) in ranges {
        let name = Escaped(name);
        let range = format_args!("the range of {name}");
        if ids.start < end {
            report.error(number, format!("{range} overlaps that on line {furthest}"));
        }
        if let Some(id) = in_use.range(ids.clone()).next() {
            report.error(number, format!("{range} holds {id}, an id in {}", kind.name()));
        }
        (end, furthest) = (end, furthest).max((ids.end, number));
    }
}

fn check_sudo_rules(entries: &Entries, report: &mut FileReport<'_>) {
    let text = bstr::concat(entries.lines().filter_map(|(_, line)| line.ok()));
    if let Err(error) = sudoers::check_for_this_sudo(&text) {
        report.error(None, format!("{error:#}"));
    }
}
