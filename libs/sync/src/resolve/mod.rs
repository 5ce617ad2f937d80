//! Who holds which name and id, and who is in which group.

mod groups;
mod held;
mod homes;
mod inputs;
mod last_members;
pub mod ledger;
mod limits;
mod members;
mod merge;
mod replaced;
mod rules;
mod shaping;
#[cfg(test)]
mod tests;
mod user_checks;
mod users;

use std::mem::take;

use anyhow::Result;
use nsscache_common::Map;
use nsscache_generation::guard::Guard;

use crate::source::directory::{Directory, Group};
pub use groups::{Listed, Objections, list_members};
pub use held::hold_older;
pub use homes::overlaps_any;
pub use inputs::{Inputs, PreviousState, ids_in};
use ledger::{Assignment, Ledger, detect_reload};
pub use limits::{Limits, breaks_a_line, listed_as, name_fault};
pub use members::Resolver;
pub use merge::names_in;
pub use merge::{Merged, holders_with_ranks};
pub use rules::{DirectoryRules, directory_of, rank_of_origin, untagged};
pub use shaping::{ENTRY_MARK, is_private, mark_of, reshapes};
pub use users::{UserList, Users};

pub struct Resolved {
    pub users: UserList,
    /// It is empty in a run that does not write the group map.
    pub groups: Assignment<Group>,
    /// The entries of all other maps.
    pub merged: Merged,
}

/// Brings `ledger` up to date. `directories` are in the order of their ranks, with `None` for one
/// that cannot be used.
pub fn resolve(
    inputs: &Inputs<'_>,
    mut directories: Vec<Option<Directory>>,
    ledger: &mut Ledger,
    guard: &mut Guard,
) -> Result<Resolved> {
    let ranges = shaping::assigned_ranges(inputs)?;
    let is_assigned = |id| ranges.iter().flatten().any(|it| it.contains(&id));
    ledger.act_on_releases(inputs.released, inputs.read_at, &is_assigned);
    shaping::shape(inputs, &mut directories, ledger)?;
    let review = |(own, it): (_, &mut Option<_>)| {
        it.as_mut().map(|it| held::review(inputs, own, it, &mut ledger.versions))
    };
    let reviews = Vec::from_iter(
        inputs.rules.iter().zip(&mut directories).map(review).map(Option::unwrap_or_default),
    );
    let mut merged = Merged { reviews, ..merge::merge(inputs, directories, ledger)? };
    let (users, mut groups) = (take(&mut merged.entries.users), take(&mut merged.entries.groups));
    let (of_users, of_groups) =
        (users.iter().map(|it| &it.claim).collect(), groups.iter().map(|it| &it.claim).collect());
    ledger.is_reloading = detect_reload(
        [(&mut ledger.users, of_users), (&mut ledger.groups, of_groups)],
        inputs.read_at,
    );
    let users = UserList::assign(inputs, users, &mut merged, &mut ledger.users, guard)?;
    if inputs.writes(Map::Passwd) {
        ledger.ranges.follow(&users.renumberings());
    }
    if ranges.iter().any(Option::is_some) {
        groups::shorten_members(&users.index(), &mut groups);
    }
    shaping::add_private_groups(inputs, users.accepted(), &mut groups)?;
    let groups = match inputs.writes(Map::Group) {
        true => groups::assign(inputs, (groups, &users), &mut merged, &mut ledger.groups, guard)?,
        false => Assignment::default(),
    };
    Ok(Resolved { users, groups, merged })
}
