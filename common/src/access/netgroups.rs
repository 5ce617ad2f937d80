//! Whether a netgroup has a user on this node.

use std::collections::BTreeSet;

use super::facts::{Fact, Facts};
use super::names::{is_alike, may_name_node, names_node};
use crate::record::{Netgroup, NetgroupMember, Record};

const NONE: &[u8] = b"-";

/// A search for one user, which reads each netgroup once however many rules lead to it.
pub struct Search<'a> {
    facts: &'a dyn Facts,
    node: &'a [&'a str],
    names: &'a [Vec<u8>],
    is_for_denial: bool,
    seen: BTreeSet<Vec<u8>>,
}

impl<'a> Search<'a> {
    pub fn new(
        facts: &'a dyn Facts,
        node: &'a [&str],
        names: &'a [Vec<u8>],
        is_for_denial: bool,
    ) -> Self {
        Self { facts, node, names, is_for_denial, seen: BTreeSet::new() }
    }

    /// The search is over once this is true.
    pub fn finds_her_in(&mut self, netgroup: &[u8]) -> Fact<bool> {
        let mut to_visit = vec![netgroup.to_vec()];
        while let Some(name) = to_visit.pop() {
            if !self.seen.insert(name.clone()) {
                continue;
            }
            let line = self.facts.netgroup(&name)?;
            if users_here(&line, self.node, self.is_for_denial).any(|user| self.is_hers(user)) {
                return Ok(true);
            }
            to_visit.extend(nested_in(&line).map(Vec::from));
        }
        Ok(false)
    }

    fn is_hers(&self, user: Option<&[u8]>) -> bool {
        let is_name = |user, name: &Vec<u8>| {
            if self.is_for_denial { is_alike(user, name) } else { user == name }
        };
        user.is_none_or(|user| self.names.iter().any(|name| is_name(user, name)))
    }
}

pub fn nested_in(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    members(line)
        .filter_map(|it| if let NetgroupMember::Nested(name) = it { Some(name) } else { None })
}

/// The users whom this line's own triples give on this node. `None` stands for all.
///
/// A list of users is written `(-,ann,)`. FreeIPA writes a set of hosts beside a set of users, in pairs
/// that mean nothing, so a line with such a pair has all its users on all its hosts.
pub fn users_here<'l>(
    line: &'l [u8],
    node: &[&str],
    is_for_denial: bool,
) -> impl Iterator<Item = Option<&'l [u8]>> {
    let triples = || {
        members(line).filter_map(|it| {
            if let NetgroupMember::Triple([host, user, _]) = it { Some((host, user)) } else { None }
        })
    };
    let is_named = |field: Option<&[u8]>| field.is_some_and(|it| it != NONE);
    let is_ours = move |host: &[u8]| match is_for_denial {
        true => may_name_node(host, node),
        false => !host.iter().any(|it| b"*?".contains(it)) && names_node(host, node),
    };
    let has_pairs = triples().any(|(host, user)| is_named(host) && is_named(user));
    let has_node = has_pairs
        && triples().any(|(host, user)| match host {
            Some(NONE) => is_for_denial && is_named(user),
            host => host.is_some_and(is_ours),
        });
    let counts = move |&(host, user): &(Option<&[u8]>, Option<&[u8]>)| match host {
        _ if user == Some(NONE) => false,
        None => true,
        Some(_) if has_pairs && user.is_some() => has_node,
        Some(NONE) => user.is_some(),
        Some(host) => is_ours(host),
    };
    triples().filter(counts).map(|(_, user)| user)
}

fn members(line: &[u8]) -> impl Iterator<Item = NetgroupMember<'_>> {
    Netgroup::parse(line).into_iter().flat_map(|it| it.members)
}
