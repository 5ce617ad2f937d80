//! Groups that have no members left. One that still lists others has said who they are.

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;

use super::lines::{self, members};
use super::{Batch, Facts, Guard, Kind, Subject};
use crate::{Change, named_lines};

/// The members that each group keeps, though the new text lacks them.
pub type KeptMembers = HashMap<Vec<u8>, Vec<Vec<u8>>>;

/// The members that one group has lost, of those for whom one directory answers.
struct Lost<'a> {
    group: &'a [u8],
    members: Vec<&'a [u8]>,
    is_emptied: bool,
}

/// `map` is group or netgroup. Those who are shut out take their memberships along, uncounted.
pub fn hold_members(
    guard: &mut Guard,
    map: Map,
    [old, new]: [&[u8]; 2],
    facts: &dyn Facts,
) -> KeptMembers {
    let changed = Change::if_any(map, old, if old.is_empty() { old } else { new }).changed;
    let changed = Vec::from_iter(changed.iter().filter(|[old, _]| !facts.is_judged(map, old)));
    let mut kept = KeptMembers::default();
    for directory in facts.directories(map) {
        let its = |group: &[u8], line| {
            let is_its = |it: &&[u8]| facts.directory_of_member(map, group, it) == directory;
            Vec::from_iter(members(map, line).into_iter().filter(is_its))
        };
        let lost = changed.iter().map(|[old, new]| {
            let stay = HashSet::from_iter(its(new.name, &new.lines));
            let mut members = its(old.name, &old.lines);
            members.retain(|it| !stay.contains(it) && !facts.is_shut_out(it));
            Lost { group: old.name, members, is_emptied: stay.is_empty() }
        });
        let (emptied, others): (Vec<_>, Vec<_>) =
            lost.filter(|it| !it.members.is_empty()).partition(|it| it.is_emptied);
        let before = || named_lines(map, old).map(|(group, line)| its(group, line).len()).sum();

        let objection = facts.objection_to_lost_members(directory).filter(|_| map == Map::Group);
        let held = guard.judge(Batch {
            entries: emptied.iter().map(|it| (it.group, it.members.len())).collect(),
            needs_force: objection.is_some(),
            objection,
            ..Batch::new(Subject::new(directory, map, Kind::Members), [], &before)
        });
        let of_emptied = emptied.iter().filter(|it| held.contains(it.group)).flat_map(Lost::each);

        // New settings can hide some of a group's members, such as those of nested groups.
        let subject = Subject::new(directory, map, Kind::Memberships);
        let pair = |(group, member): (&[u8], &[u8])| [group, b":", member].concat();
        let is_new = facts.is_reconfigured(directory, map);
        let others =
            others.iter().filter(|_| is_new || guard.has_hold(&subject)).flat_map(Lost::each);
        let mut others = Vec::from_iter(others.map(|it| (pair(it), it)));
        others.retain(|(pair, _)| is_new || guard.holds(&subject, pair));
        let held_pairs = guard.judge(Batch::new(subject, others.iter().map(|it| &*it.0), &before));
        let of_others = others.iter().filter(|it| held_pairs.contains(&it.0)).map(|it| it.1);

        for (group, member) in of_emptied.chain(of_others) {
            kept.entry(group.into()).or_default().push(member.into());
        }
    }
    kept
}

impl<'a> Lost<'a> {
    fn each(&self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.members.iter().map(|&member| (self.group, member))
    }
}

pub(super) fn with_kept(map: Map, text: &[u8], kept: &KeptMembers) -> Vec<u8> {
    let edit = |name, line| {
        let Some(kept) = kept.get(name) else { return Some(std::borrow::Cow::from(line)) };
        let mut all = members(map, line);
        all.extend(kept.iter().map(Vec::as_slice));
        all.sort_unstable();
        all.dedup();
        Some(lines::with_members(map, line, &all).into())
    };
    lines::rewritten(map, text, edit, [].into_iter())
}
