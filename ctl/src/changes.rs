//! Saying how the maps have changed, on the terminal and for the audit trail.

use nsscache_common::Escaped;
use nsscache_generation::Change;

use crate::output::say;

/// Each map's share of the audit line.
const MAX_AUDITED_BYTES: usize = 1_700;

pub fn print(change: &Change<'_>, with_names: bool) {
    say!("{}", heading(change));
    entries(change).filter(|_| with_names).for_each(|entry| say!("  {entry}"));
}

/// One part for each map that has changed.
pub fn for_audit(changes: &[Change<'_>]) -> Vec<String> {
    let part = |change| {
        let mut entries = entries(change).peekable();
        entries.peek()?;
        let mut part = heading(change) + ":";
        while let Some(entry) = entries.next_if(|it| part.len() + it.len() < MAX_AUDITED_BYTES) {
            part += &format!(" {entry}");
        }
        Some(if entries.peek().is_some() { part + " and more" } else { part })
    };
    changes.iter().filter_map(part).collect()
}

fn heading(change: &Change<'_>) -> String {
    let Change { map, added, changed, removed, after, .. } = change;
    let [added, changed, removed] = [added, changed, removed].map(Vec::len);
    format!("{}: {after} entries; {added} added, {changed} changed, {removed} removed", map.name())
}

fn entries(change: &Change<'_>) -> impl Iterator<Item = String> {
    let signed = [('+', &change.added), ('~', &change.changed), ('-', &change.removed)];
    signed
        .into_iter()
        .flat_map(|(sign, names)| names.iter().map(move |name| format!("{sign} {}", Escaped(name))))
}
