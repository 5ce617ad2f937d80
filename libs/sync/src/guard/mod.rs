//! What the guards of the texts are told by a run. Those of users and groups are in `resolve/held`.

#[cfg(test)]
mod histories;
#[cfg(test)]
mod older;
#[cfg(test)]
mod tests;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::lines;
use nsscache_generation::guard::{Facts, Kind, Limits, Names};
use nsscache_generation::{Contents, Entry, Text, Texts};

use crate::resolve::ledger::Ledger;
use crate::resolve::{
    DirectoryRules, Inputs, Objections, PreviousState, Resolved, holders_with_ranks,
};
use crate::source::directory::{Age, Bytes, digest};

pub fn percents(rules: &[DirectoryRules<'_>], limits: Limits) -> Result<Limits> {
    let mut percents = BTreeMap::new();
    for (own, map) in rules.iter().flat_map(|own| Map::ALL.map(|map| (own, map))) {
        let percent = own.config.settings(map).number("max_removed_percent")?;
        percents.extend(percent.map(|percent| ((own.key().into(), map), percent)));
    }
    Ok(Limits { percents, ..limits })
}

/// What a run knows from the entries.
pub struct RunFacts<'a> {
    inputs: &'a Inputs<'a>,
    /// The users who are disabled, skipped or gone.
    pub shut_out: Names,
    pub unlocked: Names,
    pub objections: Objections,
    pub has_sudo_roles: bool,
    /// The digests of the names of the users whose entries have not changed, nor the settings for them.
    unchanged: HashSet<u64>,
    /// The ranks of the users and of the groups, where directories are merged.
    ranks: [HashMap<Bytes, u8>; 2],
    /// By rank.
    is_fallback: Vec<bool>,
    is_reconfigured: Vec<bool>,
    hints: Vec<BTreeMap<Map, String>>,
}

impl<'a> RunFacts<'a> {
    pub fn new(
        inputs: &'a Inputs<'a>,
        Resolved { users, merged, .. }: &Resolved,
        ledger: &Ledger,
    ) -> Self {
        let ranks = [&ledger.users, &ledger.groups].map(|table| {
            let all = holders_with_ranks(inputs, table).take_while(|_| inputs.is_merged());
            all.map(|(name, rank)| (name.into(), rank)).collect()
        });
        let unchanged = users.accepted().iter().map(|user| &user.claim).filter(|claim| {
            claim.age == Age::Unchanged && !merged.is_reconfigured(claim.rank, Map::Passwd)
        });
        Self {
            inputs,
            shut_out: users.shut_out(&ledger.users),
            unlocked: merged.unlocked.clone(),
            objections: Objections::new(),
            has_sudo_roles: !merged.entries.sudo_roles.is_empty(),
            unchanged: unchanged.map(|claim| digest(&claim.name)).collect(),
            ranks,
            is_fallback: merged.is_fallback.clone(),
            is_reconfigured: inputs
                .rules
                .iter()
                .map(|it| merged.is_reconfigured(it.rank, Map::Group))
                .collect(),
            hints: merged.hints.clone(),
        }
    }

    fn rank(&self, directory: &str) -> usize {
        self.inputs.rules.iter().position(|own| own.key() == directory).unwrap_or(0)
    }

    fn owner(&self, map: Map, name: &[u8]) -> &DirectoryRules<'a> {
        let is_of_users = map.about().is_of_accounts || matches!(map, Map::Subuid | Map::Subgid);
        let rank = self.ranks[usize::from(map == Map::Group)].get(name).filter(|_| is_of_users);
        &self.inputs.rules[usize::from(rank.copied().unwrap_or(0))]
    }
}

impl Facts for RunFacts<'_> {
    fn is_shut_out(&self, user: &[u8]) -> bool {
        self.shut_out.contains(user)
    }

    fn directories(&self, _: Map) -> Vec<&str> {
        let read = self.inputs.rules.iter().filter(|own| !self.is_fallback[usize::from(own.rank)]);
        read.map(DirectoryRules::key).collect()
    }

    fn directory_of(&self, map: Map, name: &[u8]) -> &str {
        self.owner(map, name).key()
    }

    /// Members who have joined another directory's group count for their own directory.
    fn directory_of_member(&self, map: Map, group: &[u8], member: &[u8]) -> &str {
        let joined = Some(self.owner(Map::Passwd, member))
            .filter(|it| map == Map::Group && it.may_join(group));
        joined.unwrap_or_else(|| self.owner(map, group)).key()
    }

    fn is_written(&self, map: Map) -> bool {
        self.inputs.writes(map)
    }

    fn is_meant(&self, kind: Kind, user: &[u8]) -> bool {
        kind == Kind::Expiry && self.unlocked.contains(user)
    }

    fn is_unchanged(&self, map: Map, user: &[u8]) -> bool {
        let source = |map| self.owner(Map::Passwd, user).config.settings(map).get("source");
        self.unchanged.contains(&digest(user)) && source(map) == source(Map::Passwd)
    }

    fn is_reconfigured(&self, directory: &str, map: Map) -> bool {
        map == Map::Group && self.is_reconfigured[self.rank(directory)]
    }

    fn has_sudo_roles(&self) -> bool {
        self.has_sudo_roles
    }

    fn objection_to_lost_members(&self, directory: &str) -> Option<String> {
        self.objections.get(&self.inputs.rules[self.rank(directory)].rank).cloned()
    }

    fn hint(&self, directory: &str, map: Map) -> Option<&str> {
        self.hints[self.rank(directory)].get(&map).map(String::as_str)
    }
}

/// For a destination that may hold other texts than those by which the run has been judged.
pub struct DestinationFacts<'a> {
    previous: &'a PreviousState,
    new: &'a Texts,
    shut_out: &'a Names,
    judged: [OnceCell<HashSet<&'a [u8]>>; Map::ALL.len()],
}

impl<'a> DestinationFacts<'a> {
    pub fn new(previous: &'a PreviousState, new: &'a Texts, shut_out: &'a Names) -> Self {
        Self { previous, new, shut_out, judged: Default::default() }
    }
}

impl Facts for DestinationFacts<'_> {
    fn is_shut_out(&self, user: &[u8]) -> bool {
        self.shut_out.contains(user)
    }

    fn has_judged(&self, contents: &Contents) -> bool {
        let is_judged = |(map, text): (&Map, &Text)| {
            self.new.contains_key(map) && (contents.is_as_left || self.previous.text(*map) == text)
        };
        let is_counted = |map| contents.is_as_left && self.new.contains_key(map);
        contents.counts.keys().all(is_counted) && contents.texts.iter().all(is_judged)
    }

    fn is_judged(&self, map: Map, old: &Entry<'_>) -> bool {
        let at = Map::ALL.iter().position(|it| *it == map).unwrap_or_default();
        let judged = self.judged[at].get_or_init(|| lines(self.previous.text(map)).collect());
        self.new.contains_key(&map) && lines(&old.lines).all(|line| judged.contains(line))
    }

    fn has_sudo_roles(&self) -> bool {
        self.previous.has(Map::Sudoers)
    }
}
