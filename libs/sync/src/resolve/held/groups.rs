//! Giving held groups their last names, ids and members again.

use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_common::record::{self, Record};
use nsscache_generation::guard::{Guard, Kind, Subject};
use nsscache_generation::named_lines;

use super::entries::{Entries, absent_claim, has_moved, restore_claim};
use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{AccountTable, Assignment, Holder};
use crate::resolve::merge::Merged;
use crate::resolve::shaping::private_holders;
use crate::source::directory::{Age, Group, Members};

/// Gives all the groups if any has changed, and so has to be assigned again. `table` is the ledger's
/// from before `assignment`.
pub fn hold_groups(
    inputs: &Inputs<'_>,
    (table, assignment): (&AccountTable, &mut Assignment<Group>),
    merged: &mut Merged,
    guard: &mut Guard,
) -> Option<Vec<Group>> {
    let mut last = HashMap::default();
    for (name, line) in named_lines(Map::Group, inputs.previous.text(Map::Group)) {
        record::Group::parse(line)
            .into_iter()
            .for_each(|group| _ = last.entry(name).or_insert(group));
    }
    let gid = |holder: &Holder| last.get(&*holder.name).map(|it| it.gid);
    let is_moved = |holder: &Holder, group: &Group| has_moved(holder, gid(holder), &group.claim);
    // Private groups follow their users, and are so many that they would hide the loss of all others.
    let is_private = private_holders(inputs, table);
    let is_guarded = |it: &Holder| last.contains_key(&*it.name) && !is_private(it);
    let mut entries = Entries::new(inputs, table, assignment, is_guarded);
    let (mut absent, mut is_changed) = (Vec::new(), false);
    for own in inputs.rules.iter() {
        if merged.is_fallback[usize::from(own.rank)] {
            continue;
        }
        let mut older = entries.refuse_returned(own);
        let is_suspect = |it: &Group| matches!(it.claim.age, Age::Older | Age::Unproven);
        let moved_back = entries.of(own).filter(|(_, holder, at)| {
            at.is_some_and(|at| is_suspect(&entries.all[at]) && is_moved(holder, &entries.all[at]))
        });
        let kept = Vec::from_iter(moved_back.map(|it| it.0).chain(entries.lacking(
            merged,
            own,
            Map::Group,
        )));
        let name = |&number: &usize| entries.holders[number].0.name.to_vec();
        let settled = Vec::from_iter(kept.iter().map(name));
        older.extend(settled.iter().filter(|_| !merged.has_failed(own.rank, Map::Group)).cloned());
        is_changed |= !older.is_empty();
        merged.older_groups.extend(older.into_iter().map(|name| (own.rank, name)));

        let mut restore = |entries: &mut Entries<'_, Group>, kept: Vec<usize>| {
            for (holder, _, at) in kept.into_iter().map(|number| entries.holders[number]) {
                is_changed = true;
                let record::Group { password, gid, members, .. } = last[&*holder.name].clone();
                match at {
                    Some(at) => restore_claim(&mut entries.all[at].claim, holder, Some(gid)),
                    None => absent.push(Group {
                        claim: absent_claim(holder, Some(gid), own),
                        password: password.to_vec().into(),
                        members: Members::named(members),
                        ..Group::default()
                    }),
                }
            }
        };
        restore(&mut entries, kept);
        entries.settle(settled);
        // Primary groups would otherwise move away from their users.
        let follows_users = guard.has_hold(&Subject::new(own.key(), Map::Passwd, Kind::Identity));
        let objection = follows_users.then(|| "the ids of the users are held".into());
        let held = entries.judge(guard, (inputs, merged, own), Map::Group, is_moved, objection);
        restore(&mut entries, [held.absent, held.faulty, held.moved].concat());
    }
    if !is_changed {
        entries.put_back(assignment);
        return None;
    }
    entries.all.append(&mut absent);
    Some(entries.all)
}
