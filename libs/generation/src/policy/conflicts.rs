//! Finding the items that disagree, without comparing each with every other.

use std::collections::BTreeMap;

use anyhow::Error;

use super::item::{Item, literal};
use super::merge::ItemEntry;

/// Items that may meet can disagree in more pairs than anybody would read.
const MAX_WARNINGS: usize = 100;

/// Two items that disagree wherever the narrower one applies, by name, and the fault.
pub type Conflict = ([String; 2], Error);

/// Gives a warning for each two items that would disagree on a node that has both their labels.
pub fn find(items: &[Item]) -> Result<Vec<String>, Conflict> {
    let (mut rivals, mut warnings) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for given in items.iter().flat_map(ItemEntry::all_of) {
        rivals.entry((given.key, given.priority())).or_default().push(given);
    }
    for all in rivals.values() {
        compare(all, &mut |a, b| {
            let ([a, b], is_wanted) = (
                if a.item.name < b.item.name { [a, b] } else { [b, a] },
                warnings.len() < MAX_WARNINGS,
            );
            if a.entry == b.entry || !a.item.may_overlap(b.item) {
                return Ok(());
            } else if a.item.covers(b.item) || b.item.covers(a.item) {
                return Err(([a, b].map(|it| it.item.name.clone()), a.disagreement(b)));
            }
            warnings.extend(
                is_wanted.then(|| format!("on a node that both select, {}", a.disagreement(b))),
            );
            Ok(())
        })?;
    }
    Ok(warnings)
}

type Visit<'v, 'a> = &'v mut dyn FnMut(&ItemEntry<'a>, &ItemEntry<'a>) -> Result<(), Conflict>;

/// Visits at least each pair that could disagree on some node. Items that want different values of one
/// label cannot.
fn compare<'a>(all: &[ItemEntry<'a>], visit: Visit<'_, 'a>) -> Result<(), Conflict> {
    if all.iter().all(|it| it.entry == all[0].entry) {
        return Ok(());
    }
    let mut by_label = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
    for given in all {
        for (label, value) in
            given.item.select.iter().filter_map(|(label, it)| Some((label, literal(it)?)))
        {
            by_label.entry(label).or_default().entry(value).or_default().push(*given);
        }
    }
    let best = by_label
        .into_iter()
        .max_by_key(|(_, values)| values.len())
        .filter(|(_, values)| values.len() > 1);
    let (label, by_value) = best.unzip();
    let is_apart =
        |it: &&ItemEntry<'_>| label.and_then(|label| literal(it.item.select.get(label)?)).is_some();
    let (apart, rest): (Vec<_>, Vec<_>) = all.iter().partition(is_apart);
    for (at, a) in rest.iter().enumerate() {
        rest[at + 1..].iter().chain(&apart).try_for_each(|b| visit(a, b))?;
    }
    by_value.iter().flat_map(BTreeMap::values).try_for_each(|same| compare(same, visit))
}
