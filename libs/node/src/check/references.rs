//! What one map says of the users in another.

use std::collections::HashSet;

use crate::maps::entries::Entries;
use nsscache_common::record::{Group, Gshadow, Names, Passwd, Record, Shadow, Sshkey};
use nsscache_common::{Escaped, Map, count, key_list};

use super::other_maps::{check_netgroups, check_ranges, check_sudo_rules};
use super::{Maps, Notes};

pub fn check(map: Map, entries: &Entries, maps: &Maps, notes: &mut Notes<'_>) {
    let none = Entries::default();
    let local = Entries::local(Map::Passwd);
    // A passwd map that cannot be read has its own finding, and would make every user unknown.
    let directory = maps.get(&Map::Passwd).map_or(Some(&none), Option::as_ref);
    let users = || {
        directory.map(|directory| &names::<Passwd<'_>>(directory) | &names::<Passwd<'_>>(&local))
    };
    match map {
        Map::Passwd => check_shadow_entries(entries, maps, notes),
        Map::Group => {
            let lists = entries
                .numbered::<Group<'_>>()
                .map(|(number, group)| (number, group.name, group.members));
            check_members(lists, users(), notes);
        }
        Map::Netgroup => check_netgroups(entries, notes),
        Map::Subuid | Map::Subgid => check_ranges(map, entries, maps, notes),
        Map::Gshadow => {
            let lists = entries.numbered::<Gshadow<'_>>().flat_map(|(number, group)| {
                [(number, group.name, group.admins), (number, group.name, group.members)]
            });
            check_members(lists, users(), notes);
        }
        Map::Sshkey => check_key_owners(entries, users().as_ref(), notes),
        Map::Sudoers => check_sudo_rules(entries, notes),
        Map::Shadow | Map::Host | Map::Automount | Map::Origin => {}
    }
}

/// Each list comes with its line's number and its group's name.
fn check_members<'a>(
    lists: impl Iterator<Item = (u64, &'a [u8], Names<'a>)>,
    users: Option<HashSet<&[u8]>>,
    notes: &mut Notes<'_>,
) {
    let Some(users) = users else { return };
    for (number, group, members) in lists {
        for member in members.filter(|member| !users.contains(member)) {
            notes.warning(
                number,
                format!("{} lists the unknown user {}", Escaped(group), Escaped(member)),
            );
        }
    }
}

fn names<'a, R: Record<'a>>(entries: &'a Entries) -> HashSet<&'a [u8]> {
    entries.records().map(|record: R| record.keys().name).collect()
}

fn check_shadow_entries(passwd: &Entries, maps: &Maps, notes: &mut Notes<'_>) {
    const EFFECT: &str = "so pam_unix refuses even a login by key";
    let mut in_need = passwd.numbered::<Passwd<'_>>().filter(|(_, user)| user.password == b"x");
    match maps.get(&Map::Shadow) {
        Some(Some(shadow)) => {
            let local = Entries::local(Map::Shadow);
            let shadowed = &names::<Shadow<'_>>(shadow) | &names::<Shadow<'_>>(&local);
            for (number, user) in in_need.filter(|(_, user)| !shadowed.contains(user.name)) {
                notes.error(
                    number,
                    format!(
                        "{} has the password x but no shadow entry, {EFFECT}",
                        Escaped(user.name)
                    ),
                );
            }
        }
        Some(None) => {}
        // One finding, and only a warning: a site may do without both shadow and PAM.
        None => {
            if let Some((number, _)) = in_need.next() {
                let lines = count(1 + in_need.count(), "line");
                notes.warning(
                    number,
                    format!("the password is x on {lines} but there is no shadow map, {EFFECT}"),
                );
            }
        }
    }
}

fn check_key_owners(sshkey: &Entries, users: Option<&HashSet<&[u8]>>, notes: &mut Notes<'_>) {
    let has_keys =
        |record: &Sshkey<'_>| key_list::parse(record.value).is_ok_and(|keys| !keys.is_empty());
    for (number, record) in sshkey.numbered().filter(|(_, record)| has_keys(record)) {
        if record.name == b"root" {
            notes.error(number, "keys for root");
        } else if users.is_some_and(|users| !users.contains(record.name)) {
            notes.warning(number, format!("keys of the unknown user {}", Escaped(record.name)));
        }
    }
}
