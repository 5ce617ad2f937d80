//! How a new text differs from the old.

use std::borrow::Cow;

use foldhash::HashMap;
use nsscache_common::Map;

use crate::entries::named_lines;

/// The lists are sorted by name.
pub struct Change<'a> {
    pub map: Map,
    pub added: Vec<Entry<'a>>,
    /// Each as it was, and as it is.
    pub changed: Vec<[Entry<'a>; 2]>,
    pub removed: Vec<Entry<'a>>,
    pub before: usize,
    pub after: usize,
    pub(crate) old_text: &'a [u8],
}

pub struct Entry<'a> {
    pub name: &'a [u8],
    /// Those that count.
    pub(crate) lines: Cow<'a, [u8]>,
}

impl<'a> Change<'a> {
    pub fn between(map: Map, old_text: &'a [u8], new_text: &'a [u8]) -> Self {
        let new = by_name(map, new_text);
        let (mut added, mut changed, mut removed, after) =
            (Vec::new(), Vec::new(), Vec::new(), new.len());
        let mut before = after;
        if old_text != new_text {
            let mut old = by_name(map, old_text);
            before = old.len();
            for (name, lines) in new {
                match old.remove(name) {
                    None => added.push(Entry { name, lines }),
                    Some(earlier) if earlier == lines => {}
                    Some(earlier) => {
                        changed.push([earlier, lines].map(|lines| Entry { name, lines }))
                    }
                }
            }
            removed.extend(old.into_iter().map(|(name, lines)| Entry { name, lines }));
        }
        [&mut added, &mut removed]
            .into_iter()
            .for_each(|list| list.sort_unstable_by_key(|it| it.name));
        changed.sort_unstable_by_key(|[entry, _]| entry.name);
        Self { map, added, changed, removed, before, after, old_text }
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
