//! What each denial's name has stood for on this node, so that a rename or a deletion does not end it.
//! A names map says most of that by itself, and also when it is to end.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use nsscache_common::access::names::folded;
use nsscache_common::access::netgroups::{nested_in, users_here};
use nsscache_common::access::rules::{Kind, Rule};
use nsscache_common::access::{Facts, Files};
use nsscache_common::record::{Netgroup, Passwd, Record};
use nsscache_common::{Map, Places};

use super::meaning::deniable_names;
use crate::maps::entries::Entries;
use crate::maps::folders::Cache;
use crate::state::policy::{Binding, Bindings};

struct Binder<'a> {
    cache: Cache<'a>,
    files: Files<'a>,
    node: Vec<&'a str>,
    /// Each map's names by their lower case, once a denial's own spelling is missing from it.
    spellings: BTreeMap<Map, BTreeMap<Vec<u8>, Vec<u8>>>,
    deniable: BTreeMap<Map, HashSet<Vec<u8>>>,
}

fn key_of(rule: &Rule<'_>) -> String {
    format!("{} {}", rule.kind.name(), rule.value)
}

pub fn bound<'a>(rule: Rule<'a>, bindings: &'a Bindings) -> Rule<'a> {
    bindings.get(&key_of(&rule)).map_or(rule, |it| Rule {
        ids: &it.ids,
        members: &it.members,
        ..rule
    })
}

/// `rules` have what they were last bound to.
pub fn renewed(rules: &[Rule<'_>], places: Places<'_>) -> Bindings {
    let node = rules.iter().filter(|it| it.kind == Kind::Node).map(|it| it.value).collect();
    let (cache, files) = (Cache(places), Files::for_service(places));
    let (has_names, mut binder) = (
        cache.has(Map::Names),
        Binder { cache, files, node, spellings: BTreeMap::new(), deniable: BTreeMap::new() },
    );
    let all = rules
        .iter()
        .filter(|it| it.kind.denies())
        .map(|rule| (key_of(rule), binder.binding(rule, has_names)));
    all.filter(|(_, it)| *it != Binding::default()).collect()
}

impl Binder<'_> {
    fn binding(&mut self, rule: &Rule<'_>, has_names: bool) -> Binding {
        // A publisher that has come later than this binding may never have seen the name.
        let map = if rule.kind == Kind::DenyUser { Map::Passwd } else { Map::Group };
        let (is_bound, places) =
            (!rule.ids.is_empty() && rule.kind != Kind::DenyNetgroup, self.cache.0);
        if has_names && is_bound && self.line(map, rule.value, true).is_empty() {
            let known = self.deniable.entry(map).or_insert_with(|| deniable_names(map, places));
            if !known.contains(&folded(rule.value.as_bytes())) {
                return Binding { ids: rule.ids.into(), members: rule.members.into() };
            }
        }
        let mut ids = BTreeSet::from_iter(rule.ids().filter(|_| !has_names));
        let mut members = BTreeSet::from_iter(rule.members.split_terminator(',').map(Vec::from));
        if rule.kind == Kind::DenyUser {
            ids.extend(
                Passwd::parse(&self.line(Map::Passwd, rule.value, has_names)).ok().map(|it| it.uid),
            );
        } else if rule.kind == Kind::DenyNetgroup {
            let line = self.line(Map::Netgroup, rule.value, false);
            members = if line.is_empty() { members } else { self.users_of_netgroup(line) };
        } else if let Ok(group) = Map::Group.keys(&self.line(Map::Group, rule.value, has_names)) {
            // One with another gid has only taken the name.
            if ids.iter().all(|&it| Some(it) == group.id) {
                members.clear();
            }
            members.extend(group.members.map(Vec::from));
            ids.extend(group.id);
        }
        let members = members.into_iter().filter(|_| !has_names || rule.kind == Kind::DenyNetgroup);
        let members = members.filter_map(|it| {
            String::from_utf8(it).ok().filter(|it| !it.contains(char::is_control))
        });
        Binding {
            ids: Vec::from_iter(ids.iter().map(u32::to_string)).join(","),
            members: Vec::from_iter(members).join(","),
        }
    }

    /// Unless `is_exact`, the name may be in other capitals.
    fn line(&mut self, map: Map, name: &str, is_exact: bool) -> Vec<u8> {
        let Self { cache, files, spellings, .. } = self;
        let find = |name: &[u8]| {
            if map == Map::Netgroup { files.netgroup(name) } else { files.line(map, name) }
                .unwrap_or_default()
        };
        let line = find(name.as_bytes());
        if !line.is_empty() || is_exact {
            return line;
        }
        let spellings = spellings.entry(map).or_insert_with(|| {
            let entries = Entries::read(&cache.file(map)).unwrap_or_default();
            let names =
                entries.lines().filter_map(|(_, line)| Some(map.keys(line.ok()?).ok()?.name));
            names.map(|name| (folded(name), name.into())).collect()
        });
        spellings.get(&folded(name.as_bytes())).map_or(line, |name| find(name))
    }

    fn users_of_netgroup(&self, line: Vec<u8>) -> BTreeSet<Vec<u8>> {
        let mut seen = BTreeSet::from_iter(Netgroup::parse(&line).ok().map(|it| it.name.to_vec()));
        let (mut to_visit, mut users) = (vec![line], BTreeSet::new());
        while let Some(line) = to_visit.pop() {
            users.extend(users_here(&line, &self.node, true).flatten().map(Vec::from));
            let nested = nested_in(&line).filter(|name| seen.insert(name.to_vec()));
            to_visit.extend(nested.filter_map(|name| self.files.netgroup(name).ok()));
        }
        users
    }
}
