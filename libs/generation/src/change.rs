//! How a new text differs from the old.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;

use crate::entries::named_lines;

/// The names of users who are disabled or gone. Their memberships go with them, and so do not count
/// as a loss of their own.
pub type ShutOut = HashSet<Vec<u8>>;

/// The lists are sorted by name.
pub struct Change<'a> {
    pub map: Map,
    pub added: Vec<Entry<'a>>,
    /// Each entry as it was, and as it is.
    pub changed: Vec<[Entry<'a>; 2]>,
    pub removed: Vec<Entry<'a>>,
    pub before: usize,
    pub after: usize,
    pub(crate) old_text: &'a [u8],
}

pub struct Entry<'a> {
    pub name: &'a [u8],
    /// The lines with that name which a lookup would use.
    pub(crate) lines: Cow<'a, [u8]>,
}

impl<'a> Change<'a> {
    pub fn between(map: Map, old_text: &'a [u8], new_text: &'a [u8]) -> Self {
        let new = by_name(map, new_text);
        let (added, changed, removed) = Default::default();
        let mut change =
            Self { map, added, changed, removed, before: new.len(), after: new.len(), old_text };
        if old_text == new_text {
            return change;
        }
        let mut old = by_name(map, old_text);
        change.before = old.len();
        for (name, lines) in new {
            let entry = |lines| Entry { name, lines };
            match old.remove(name) {
                None => change.added.push(entry(lines)),
                Some(earlier) if earlier == lines => {}
                Some(earlier) => change.changed.push([earlier, lines].map(entry)),
            }
        }
        change.removed.extend(old.into_iter().map(|(name, lines)| Entry { name, lines }));
        change.added.sort_unstable_by_key(|entry| entry.name);
        change.changed.sort_unstable_by_key(|[entry, _]| entry.name);
        change.removed.sort_unstable_by_key(|entry| entry.name);
        change
    }
}

fn by_name(map: Map, text: &[u8]) -> HashMap<&[u8], Cow<'_, [u8]>> {
    let mut entries = HashMap::<_, Cow<'_, [u8]>>::default();
    for (name, line) in named_lines(map, text) {
        let add = |lines: &mut Cow<'_, [u8]>| {
            if map.every_line_counts() {
                lines.to_mut().extend_from_slice(line);
            }
        };
        entries.entry(name).and_modify(add).or_insert(line.into());
    }
    entries
}
