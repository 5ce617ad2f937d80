//! Saying how the maps have changed, on the terminal and for the audit trail.

use nsscache_common::Escaped;
use nsscache_generation::Change;
use nsscache_generation::guard::{Held, Kind};

use super::output::say;

/// The maps that have changed share this much of the audit line.
const MAX_AUDITED_BYTES: usize = 6_800;
const MAX_AUDITED_ENTRY_CHARS: usize = 300;

/// Ends the part of a map that has more changes than fit.
pub const MORE: &str = " and more";

pub fn print(change: &Change<'_>, with_entries: bool) {
    say!("{}", heading(change));
    if with_entries {
        added(change)
            .chain(changed(change))
            .chain(removed(change))
            .for_each(|entry| say!("  {entry}"));
    }
}

/// Lists each entry that stays as it was, with the sign that it would have had.
pub fn print_held(Held { subject, names, cause, .. }: &Held) {
    say!("held: {cause}");
    let sign = if subject.kind == Kind::Gone { '-' } else { '~' };
    names.iter().for_each(|name| say!("  {sign} {}", Escaped(name)));
}

/// One part for each map that has changed. Newcomers come last, since a first run has thousands.
pub fn for_audit(changes: &[Change<'_>]) -> Vec<String> {
    let shortened = |entry: String| match entry.char_indices().nth(MAX_AUDITED_ENTRY_CHARS) {
        Some((end, _)) => format!("{}...", &entry[..end]),
        None => entry,
    };
    let is_changed = |it: &&Change<'_>| it.added.len() + it.changed.len() + it.removed.len() > 0;
    let share = MAX_AUDITED_BYTES / changes.iter().filter(is_changed).count().max(4);
    let part = |change| {
        let mut entries =
            changed(change).chain(removed(change)).chain(added(change)).map(shortened).peekable();
        let mut part = format!("{}: {}", heading(change), entries.next()?);
        while let Some(entry) = entries.next_if(|it| part.len() + it.len() < share) {
            part += &format!(", {entry}");
        }
        Some(if entries.peek().is_some() { part + MORE } else { part })
    };
    changes.iter().filter_map(part).collect()
}

fn heading(change: &Change<'_>) -> String {
    let Change { map, added, changed, removed, after, .. } = change;
    let [added, changed, removed] = [added.len(), changed.len(), removed.len()];
    format!("{}: {after} entries; {added} added, {changed} changed, {removed} removed", map.name())
}

fn added(change: &Change<'_>) -> impl Iterator<Item = String> {
    change.added.iter().map(|entry| format!("+ {}", entry.describe(change.map, None)))
}

fn changed(change: &Change<'_>) -> impl Iterator<Item = String> {
    change.changed.iter().map(|[old, new]| format!("~ {}", new.describe(change.map, Some(old))))
}

fn removed(change: &Change<'_>) -> impl Iterator<Item = String> {
    change.removed.iter().map(|entry| format!("- {}", entry.shown_name()))
}
