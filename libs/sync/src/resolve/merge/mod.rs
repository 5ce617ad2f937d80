//! Several directories as one. `docs/reference/merge.md` has the rules.

mod conflicts;
mod fallback;
mod granted;
mod holders;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::mem::take;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_generation::guard::Names;
use nsscache_generation::identity::{Match, owners};

use super::inputs::Inputs;
use super::ledger::{Ledger, Review};
use super::rules::DirectoryRules;
use crate::source::directory::{Age, Bytes, Claim, Directory, Group, Member, Origin, User};
use crate::source::ldap::dn;
pub use granted::names_in;
pub use holders::{holders_with_directories, holders_with_ranks};

#[derive(Default)]
pub struct Merged {
    /// The entries are in the order of their directories' ranks.
    pub entries: Directory,
    /// Groups that only add their members to another directory's group of the same name.
    pub contributions: Vec<Group>,
    /// By rank, whether a directory's last good entries stand in for it.
    pub is_fallback: Vec<bool>,
    /// These three are by rank too.
    pub hints: Vec<BTreeMap<Map, String>>,
    pub failures: Vec<BTreeMap<Map, String>>,
    pub reviews: Vec<Review>,
    /// The names that users would have if their renames were not held, by which groups may list them.
    pub aliases: Vec<(Vec<u8>, Origin)>,
    /// The users whose locks have ended.
    pub unlocked: Names,
    /// The groups that are held as older so far, with their ranks.
    pub older_groups: Vec<(u8, Vec<u8>)>,
}

impl Merged {
    /// The likely cause of an empty map.
    pub fn hint(&self, rank: u8, map: Map) -> Option<&str> {
        self.hints[usize::from(rank)].get(&map).map(String::as_str)
    }

    /// Whether the maps' last lines count in place of what the directory says of this entry.
    pub fn is_as_before(&self, claim: &Claim) -> bool {
        matches!(claim.age, Age::Absent | Age::Older) || self.is_fallback[usize::from(claim.rank)]
    }

    pub fn has_failed(&self, rank: u8, map: Map) -> bool {
        self.failures[usize::from(rank)].contains_key(&map)
    }

    pub fn is_reconfigured(&self, rank: u8, map: Map) -> bool {
        self.reviews[usize::from(rank)].reconfigured.contains(&map)
    }
}

/// `None` stands for a directory that cannot be used, whose entries stay as the maps have them.
pub fn merge(
    inputs: &Inputs,
    directories: Vec<Option<Directory>>,
    ledger: &Ledger,
) -> Result<Merged> {
    let mut all = Merged::default();
    for (own, directory) in inputs.rules.iter().zip(directories) {
        all.is_fallback.push(directory.is_none());
        let (mut entries, contributions) = match directory {
            Some(directory) if own.changes_entries() => mark(own, directory),
            Some(directory) => (directory, Vec::new()),
            None => fallback::entries(inputs, own, ledger)?,
        };
        all.hints.push(take(&mut entries.hints));
        all.failures.push(take(&mut entries.failures));
        all.entries.append(entries);
        all.contributions.extend(contributions);
    }
    for own in inputs.rules.iter().filter(|own| own.changes_entries()) {
        if !all.is_fallback[usize::from(own.rank)] {
            mark_members(own, inputs, &mut all);
        }
    }
    if inputs.is_merged() {
        holders::check_order(inputs.rules, ledger)?;
        conflicts::refuse(inputs, &mut all.entries, ledger);
    } else {
        conflicts::refuse_gids_out_of_range(&inputs.rules[0], &mut all.entries.users);
    }
    Ok(all)
}

/// Gives the entries the marks of their directory, so that none can pass for another's. The groups
/// that only join another directory's are given apart.
fn mark(own: &DirectoryRules<'_>, mut directory: Directory) -> (Directory, Vec<Group>) {
    let mark_claim = |claim: &mut Claim, id_word| {
        (claim.rank, claim.origin) = (own.rank, own.tagged(&claim.origin));
        claim.lasting_id = own.lasting_id(claim.lasting_id);
        claim.name = own.suffixed(&claim.name);
        claim.other_names = claim.other_names.iter().map(|name| own.suffixed(name)).collect();
        claim.fault = claim.fault.take().or_else(|| own.range_fault(id_word, claim.id));
    };
    let mark_sid = |sid: &mut Option<Bytes>| *sid = sid.take().map(|it| own.tagged(&it)[..].into());
    for user in &mut directory.users {
        if let Some(home) = own.suffixed_home(&user.home, &user.claim.name) {
            user.home = home;
        }
        mark_claim(&mut user.claim, "uid");
        mark_sid(&mut user.primary_group);
    }
    let mut contributions = Vec::new();
    for mut group in take(&mut directory.groups) {
        let name = group.claim.name.clone();
        mark_claim(&mut group.claim, "gid");
        mark_sid(&mut group.sid);
        if own.may_join(&name) {
            group.claim.name = name;
            contributions.push(group);
        } else {
            directory.groups.push(group);
        }
    }
    directory.reassign_user_records(|origin| Some(own.tagged(origin)));
    directory.withheld_members =
        directory.withheld_members.values().map(|&it| (own.rank, it)).collect();
    (directory, contributions)
}

/// A member is one of the directory's own, unless it has no such user and may name another's.
fn mark_members(own: &DirectoryRules<'_>, inputs: &Inputs<'_>, all: &mut Merged) {
    let (rules, by_sid) = (inputs.rules, foreign_users(own, inputs, all));
    let (mut by_name, mut by_origin) = (HashMap::default(), HashMap::default());
    for claim in all.entries.users.iter().map(|user| &user.claim).filter(|_| own.names_others()) {
        by_name.entry((&*claim.name, claim.rank)).or_insert(&claim.origin);
        by_origin.insert(&*claim.origin, &claim.origin);
    }
    // Within a forest, a group can hold another domain's group.
    let is_in_forest =
        own.names_others() && own.config.user_settings().get("ldap_id_mapping").is_some();
    let groups = all.entries.groups.iter().take_while(|_| is_in_forest);
    let groups = HashSet::from_iter(groups.map(|it| it.claim.origin.clone()));
    let others = || rules.iter().filter(|other| other.rank != own.rank && own.may_name(other.rank));
    let of_name = |name: &[u8]| -> Option<Origin> {
        let theirs = others().find_map(|other| by_name.get(&(name, other.rank)))?;
        Some(Origin::clone(by_name.get(&(&*own.suffixed(name), own.rank)).unwrap_or(theirs)))
    };
    let of_origin = |origin: &[u8]| {
        let mut tagged = [own].into_iter().chain(others()).map(|it| it.tagged(origin));
        let foreign = || by_sid.get(&Match::Id.key(dn::foreign_sid(origin)?))?.clone();
        tagged
            .find(|it| by_origin.contains_key(&**it) || groups.contains(it))
            .or_else(foreign)
            .unwrap_or_else(|| own.tagged(origin))
    };
    let groups = all.entries.groups.iter_mut().chain(&mut all.contributions);
    for group in groups.filter(|group| group.claim.rank == own.rank) {
        let unread = group.unread.iter_mut().map(|(_, members)| members);
        for members in unread.chain([&mut group.members]) {
            *members = members.rewritten(|member, new| match member {
                Member::Name(name) => match of_name(name) {
                    Some(origin) => new.push(Member::Entry(&origin)),
                    None => new.push(Member::Name(&own.suffixed(name))),
                },
                Member::Entry(origin) => new.push(Member::Entry(&of_origin(origin))),
                Member::Group(origin) => new.push(Member::Group(&own.tagged(origin))),
                Member::Unmatched(_) => new.push(member),
            });
        }
    }
}

/// The users of the directories that `own` may name, by their SIDs as the identity map has them. A domain
/// belongs to the highest directory that has it, and a SID that two of its users have stands for neither.
fn foreign_users(
    own: &DirectoryRules<'_>,
    inputs: &Inputs<'_>,
    all: &Merged,
) -> HashMap<Vec<u8>, Option<Origin>> {
    let may_name = |it: &&User| it.claim.rank != own.rank && own.may_name(it.claim.rank);
    let users = Vec::from_iter(all.entries.users.iter().filter(may_name));
    // The users of a directory that is down are as the maps have them.
    let last = users.iter().filter(|it| all.is_fallback[usize::from(it.claim.rank)]);
    let last = HashMap::from_iter(last.map(|it| (&*it.claim.name, *it)));
    let of_last = owners(inputs.previous.text(Map::Identity)).take_while(|_| !last.is_empty());
    let of_last = of_last.filter_map(|(key, name)| Some((key, *last.get(name)?)));
    let of_entries =
        users.iter().flat_map(|&user| user.identities.iter().map(move |key| (key, user)));
    let (mut by_sid, start) = (HashMap::default(), Match::Id.key(b"S-1-"));
    let mut sids = Vec::from_iter(of_entries.chain(of_last).filter(|it| it.0.starts_with(&start)));
    sids.sort_by_key(|(_, user)| user.claim.rank);
    let mut ranks = HashMap::<_, _>::default();
    for (key, user) in sids {
        let domain = &key[..key.iter().rposition(|&it| it == b'-').unwrap_or_default()];
        if *ranks.entry(domain).or_insert(user.claim.rank) != user.claim.rank {
            continue;
        }
        by_sid
            .entry(key.into())
            .and_modify(|it| *it = None)
            .or_insert(Some(user.claim.origin.clone()));
    }
    by_sid
}
