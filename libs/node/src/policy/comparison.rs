//! Who would gain or lose a login or sudo, were one policy to take another's place.

use std::collections::{BTreeMap, BTreeSet};
use std::time::SystemTime;

use anyhow::{Context, Result};
use nsscache_common::access::rules::{self, Kind};
use nsscache_common::access::{Door, Facts, Files, User, decide};
use nsscache_common::record::Passwd;
use nsscache_common::{Escaped, Map, Places, shown};
use nsscache_generation::policy::{Entry, Labels, Policy, Subject};

use super::{login, render};
use crate::maps::entries::Entries;
use crate::maps::folders::Cache;

/// What a policy comes to on one kind of node.
#[derive(PartialEq)]
struct Effect {
    login: Vec<u8>,
    sudo: BTreeMap<Subject, String>,
}

impl Effect {
    fn of(policy: &Policy, labels: &Labels) -> Result<Self> {
        let merged = policy.merged_despite_conflicts(labels).0;
        let text = render::login(&merged, labels)?;
        let mut all = login::parsed(text.as_deref());
        // It is about the maps' age, and not about anybody.
        all.retain(|rule| rule.kind != Kind::MaxAge);
        let sudo = merged.winners.iter().filter_map(|it| {
            if let Some(Entry::Sudo(subject, _)) = it.entry {
                Some((subject.clone(), it.to_string()))
            } else {
                None
            }
        });
        Ok(Self { login: rules::to_text(&all), sudo: sudo.collect() })
    }

    fn rights(&self, user: &Passwd<'_>, files: &Files<'_>) -> BTreeSet<&str> {
        let admits = |door| decide(User::named(user.name), door, SystemTime::now(), files).is_ok();
        let mut rights = BTreeSet::from_iter(admits(Door::Login).then_some("login"));
        if !self.sudo.is_empty() && admits(Door::Command) {
            let name = |it: &[u8]| String::from_utf8_lossy(it).into_owned();
            let groups = files.groups(user.name, Some(user.gid)).unwrap_or_default().names;
            let subjects = groups
                .iter()
                .map(|it| Subject::Group(name(it)))
                .chain([Subject::User(name(user.name))]);
            rights.extend(subjects.filter_map(|it| self.sudo.get(&it)).map(String::as_str));
        }
        rights
    }
}

/// One line for each right that a user of the maps gains or loses on a node with these labels.
pub fn compare(policies: [&Policy; 2], labels: &Labels, places: Places<'_>) -> Result<Vec<String>> {
    let effects = [Effect::of(policies[0], labels)?, Effect::of(policies[1], labels)?];
    if effects[0] == effects[1] {
        return Ok(Vec::new());
    }
    let passwd = Cache(places).file(Map::Passwd);
    let users = Entries::read(&passwd).with_context(|| shown(&passwd.path()))?;
    let files =
        effects.each_ref().map(|it| Files::for_service(places).with_rules(it.login.clone()));
    let mut lines = Vec::new();
    for user in users.records::<Passwd<'_>>() {
        let [old, new] = [0, 1].map(|at| effects[at].rights(&user, &files[at]));
        for (verb, these, others) in [("loses", &old, &new), ("gains", &new, &old)] {
            lines.extend(
                these.difference(others).map(|it| format!("{} {verb} {it}", Escaped(user.name))),
            );
        }
    }
    Ok(lines)
}
