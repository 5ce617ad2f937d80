//! A group whose entry has gone while a new one has its name. The old line stays, less the members whom
//! the new entry lacks, so that neither its maker gains anything nor its members lose all at once.

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_generation::named_lines;

use super::held::restore_claim;
use super::inputs::Inputs;
use super::ledger::{AccountTable, Restriction, RestrictionKind, release_advice};
use super::rules::directory_of;
use crate::source::directory::{Age, Group};

pub fn limit_replacements(
    inputs: &Inputs<'_>,
    groups: &mut [Group],
    table: &AccountTable,
) -> Vec<Restriction> {
    let present = HashSet::from_iter(groups.iter().filter_map(|it| it.claim.lasting_id));
    let limited = table.restrictions.iter().filter(|it| it.kind == RestrictionKind::Replacing);
    let limited = HashSet::from_iter(limited.map(|it| &it.name));
    // A reload does not stand in for a release.
    let gone = table.holders.iter().filter(|it| {
        it.lasting_id.is_some_and(|id| {
            !present.contains(&id)
                && (!table.reloading.ids.contains(&id) || limited.contains(&it.name))
        })
    });
    let mut gone = HashMap::from_iter(gone.map(|it| (it.name.to_ascii_lowercase(), it)));
    if gone.is_empty() {
        return Vec::new();
    }
    let known = HashSet::from_iter(table.holders.iter().filter_map(|it| it.lasting_id));
    let lines = HashSet::from_iter(
        named_lines(Map::Group, inputs.previous.text(Map::Group)).map(|it| it.0),
    );
    // A member could otherwise keep her place past a deletion, by a copy that lies in wait.
    let (waiting, mut restrictions) = (table.skipped_origins(), Vec::new());
    for Group { claim, .. } in groups {
        let is_new = claim.lasting_id.is_some_and(|id| !known.contains(&id))
            && !waiting.contains(&*claim.origin);
        let name = claim.name.to_ascii_lowercase();
        let Some(&holder) = gone.get(&name).filter(|it| {
            is_new
                && claim.age != Age::Older
                && lines.contains(&*it.name)
                && directory_of(&it.origin) == directory_of(&claim.origin)
        }) else {
            continue;
        };
        gone.remove(&name);
        let why = format!(
            "it is another entry than had this name, so it adds no member and keeps the old gid; {}",
            release_advice(&holder.name)
        );
        inputs.progress.warn(&format!("limited {}: {why}", claim.label("group")));
        restore_claim(claim, holder, holder.id);
        claim.age = Age::Replaced;
        restrictions.push(Restriction::new(RestrictionKind::Replacing, claim, &why));
    }
    restrictions
}
