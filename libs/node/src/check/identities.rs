//! Names and ids that are taken twice, or that belong to this machine.

use std::collections::HashMap;
use std::hash::Hash;

use crate::maps::entries::Entries;
use nsscache_common::record::Passwd;
use nsscache_common::{Escaped, Keys, Map};

use super::Notes;

pub fn check(map: Map, entries: &Entries, notes: &mut Notes<'_>) {
    if map.every_line_counts() {
        return;
    }
    let id_word = map.about().id.unwrap_or_default();
    let local_file = format!("/etc/{}", map.name());
    let local = if map.about().id.is_none() { Entries::default() } else { Entries::local(map) };
    let local_ids = first_of_each(keys(map, &local).map(|(_, keys)| (keys.name, keys.id)));
    let local_names = first_of_each(keys(map, &local).map(|(_, keys)| (keys.id, keys.name)));
    let first_by_name = first_of_each(keys(map, entries).map(|(number, keys)| (keys.name, number)));
    let first_by_id = first_of_each(keys(map, entries).map(|(number, keys)| (keys.id, number)));

    for (number, keys) in keys(map, entries) {
        let name = Escaped(keys.name);
        let first = first_by_name[keys.name];
        if first != number {
            notes.error(number, format!("duplicate name {name}; line {first} wins"));
        }
        let Some(id) = keys.id else { continue };
        let first = first_by_id[&keys.id];
        if first != number {
            notes.error(number, format!("duplicate {id_word} {id} for {name}; line {first} wins"));
        }
        if id == 0 {
            notes.error(number, format!("{name} has {id_word} 0"));
        }
        match (local_ids.get(keys.name), local_names.get(&keys.id)) {
            (Some(&Some(local_id)), _) if local_id != id => {
                notes.error(number, format!("{name} clashes with the local {name} in {local_file}, who has {id_word} {local_id}, not {id}"));
            }
            (None, Some(local_name)) if id != 0 => {
                notes.error(number, format!("{name} clashes with the local {} in {local_file}: both have {id_word} {id}", Escaped(local_name)));
            }
            (Some(_), _) if keys.members.clone().next().is_some() => {
                notes.warning(
                    number,
                    format!("{name} adds members to the local group of that name"),
                );
            }
            _ => {}
        }
    }
    if map == Map::Passwd {
        for (number, user) in entries.numbered::<Passwd<'_>>().filter(|(_, user)| user.gid == 0) {
            notes.error(number, format!("{} has gid 0", Escaped(user.name)));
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
