//! Holding users, one directory after the other.

use std::cell::OnceCell;

use anyhow::Result;
use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_generation::guard::Guard;

use super::entries::Entries;
use super::last::LastUsers;
use super::locks::hold_locks;
use super::restore::HeldUsers;
use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{AccountTable, Assignment, Holder};
use crate::resolve::merge::Merged;
use crate::source::directory::{Directory, User};

/// Gives all the users if any has changed, and so has to be assigned again. `table` is the ledger's
/// from before `assignment`.
pub fn hold_users(
    inputs: &Inputs<'_>,
    (table, assignment): (&AccountTable, &mut Assignment<User>),
    merged: &mut Merged,
    guard: &mut Guard,
) -> Result<Option<Vec<User>>> {
    let (last, skipped) = (LastUsers::new(inputs, table), table.skipped_origins());
    let is_served = |it: &Holder| match inputs.config.has_map(Map::Passwd) {
        true => last.has(&it.name),
        false => !skipped.contains(&*it.origin),
    };
    let entries = Entries::new(inputs, table, assignment, is_served);
    let (present, kept) = (OnceCell::new(), Directory::default());
    let mut users = HeldUsers {
        inputs,
        merged,
        last: &last,
        entries,
        present,
        kept,
        aliases: Vec::new(),
        is_changed: false,
    };
    let mut unlocked = Vec::new();
    for own in inputs.rules.iter().filter(|own| !merged.is_fallback[usize::from(own.rank)]) {
        users.hold(own, guard);
        unlocked.extend(hold_locks(&mut users, own, guard)?);
    }
    let HeldUsers { mut entries, mut kept, aliases, is_changed, .. } = users;
    (merged.aliases, merged.unlocked) = (aliases, unlocked.into_iter().collect());
    if !is_changed {
        entries.put_back(assignment);
        return Ok(None);
    }
    entries.all.append(&mut kept.users);
    let replaced = HashSet::from_iter(kept.shadows.iter().map(|it| it.origin.clone()));
    merged.entries.shadows.retain(|it| !replaced.contains(&it.origin));
    // Of a user's records, the last counts.
    merged.entries.append(kept);
    Ok(Some(entries.all))
}
