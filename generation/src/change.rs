//! How a new text differs from the old.

use std::borrow::Cow;
use std::collections::HashMap;

use nsscache_common::Map;

use crate::Loss;
use crate::entries::named_lines;

/// Names, sorted.
pub struct Change<'a> {
    pub map: Map,
    pub added: Vec<&'a [u8]>,
    pub changed: Vec<&'a [u8]>,
    pub removed: Vec<&'a [u8]>,
    before: usize,
    pub after: usize,
}

impl<'a> Change<'a> {
    pub fn between(map: Map, old: &'a [u8], new: &'a [u8]) -> Self {
        let (mut old, new) = (by_name(map, old), by_name(map, new));
        let (mut added, mut changed, before, after) =
            (Vec::new(), Vec::new(), old.len(), new.len());
        for (name, lines) in new {
            match old.remove(name) {
                None => added.push(name),
                Some(earlier) if earlier != lines => changed.push(name),
                Some(_) => {}
            }
        }
        let mut removed: Vec<_> = old.into_keys().collect();
        [&mut added, &mut changed, &mut removed]
            .into_iter()
            .for_each(|names| names.sort_unstable());
        Self { map, added, changed, removed, before, after }
    }

    pub fn loss(&self) -> Loss {
        let &Self { map, before, after, .. } = self;
        Loss { map, before, after, removed: self.removed.len() }
    }
}

/// The lines that count for each entry.
fn by_name(map: Map, text: &[u8]) -> HashMap<&[u8], Cow<'_, [u8]>> {
    let mut entries = HashMap::<_, Cow<'_, [u8]>>::new();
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
