//! Names and ids that are taken twice, or that belong to this machine.

use std::collections::HashMap;
use std::hash::Hash;

use nsscache_common::record::Passwd;
use nsscache_common::{Escaped, Keys, Map};

use super::finding::FileReport;
use crate::maps::entries::Entries;

pub fn check(map: Map, entries: &Entries, report: &mut FileReport<'_>) {
    if map.every_line_counts() {
        return;
    }
    let id_word = map.about().id.unwrap_or_default();
    let local = if map.about().id.is_none() { Entries::default() } else { Entries::local(map) };
    let local_ids = first_of_each(keys(map, &local).map(|(_, keys)| (keys.name, keys.id)));
    let local_names = first_of_each(keys(map, &local).map(|(_, keys)| (keys.id, keys.name)));
    let first_by_name = first_of_each(keys(map, entries).map(|(number, keys)| (keys.name, number)));
    let first_by_id = first_of_each(keys(map, entries).map(|(number, keys)| (keys.id, number)));

    for (number, keys) in keys(map, entries) {
        let name = Escaped(keys.name);
        let first = first_by_name[keys.name];
        if first != number {
            report.error(number, format!("duplicate name {name}; line {first} wins"));
        }
        let Some(id) = keys.id else { continue };
        let first = first_by_id[&keys.id];
        if first != number {
            report.error(number, format!("duplicate {id_word} {id} for {name}; line {first} wins"));
        }
        if id == 0 {
            report.error(number, format!("{name} has {id_word} 0"));
        }
        let file = map.name();
        let clash =
            |local| format!("{name} clashes with the local {} in /etc/{file}", Escaped(local));
        match (local_ids.get(keys.name), local_names.get(&keys.id)) {
            (Some(&Some(local_id)), _) if local_id != id => {
                let ids = format!("who has {id_word} {local_id}, not {id}");
                report.error(number, format!("{}, {ids}", clash(keys.name)));
            }
            (None, Some(local_name)) if id != 0 => {
                report.error(number, format!("{}: both have {id_word} {id}", clash(local_name)));
            }
            (Some(_), _) if keys.members.clone().next().is_some() => {
                let cause = format!("{name} adds members to the local group of that name");
                report.warning(number, cause);
            }
            _ => {}
        }
    }
    if map == Map::Passwd {
        for (number, user) in entries.numbered::<Passwd<'_>>().filter(|(_, user)| user.gid == 0) {
            report.error(number, format!("{} has gid 0", Escaped(user.name)));
        }
    }
}

fn keys(map: Map, entries: &Entries) -> impl Iterator<Item = (u64, Keys<'_>)> {
    entries.lines().filter_map(move |(number, line)| Some((number, map.keys(line.ok()?).ok()?)))
}

fn first_of_each<K: Eq + Hash, V>(pairs: impl Iterator<Item = (K, V)>) -> HashMap<K, V> {
    let mut firsts = HashMap::new();
    for (key, value) in pairs {
        firsts.entry(key).or_insert(value);
    }
    firsts
}
