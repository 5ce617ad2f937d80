//! What counts as an entry, for the guard and for every report: a name that has a valid line. In
//! sshkey, it is a user who has keys.

use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_common::record::{Record, Sshkey, lines};

pub fn count_entries(map: Map, text: &[u8]) -> usize {
    let names = Vec::from_iter(named_lines(map, text).map(|(name, _)| name));
    if names.is_sorted_by(|a, b| a < b) { names.len() } else { HashSet::from_iter(names).len() }
}

/// The lines that make entries, each after its name.
pub fn named_lines(map: Map, text: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    lines(text).filter_map(move |line| Some((entry_name(map, line)?, line)))
}

/// Each edit has where it starts, how many bytes go, and what comes in their place. They are in order.
pub fn spliced(text: &[u8], edits: &[(usize, usize, &[u8])]) -> Vec<u8> {
    let (mut parts, mut end) = (Vec::new(), 0);
    for &(start, length, new) in edits {
        parts.extend([&text[end..start], new]);
        end = start + length;
    }
    parts.push(&text[end..]);
    parts.concat()
}

pub fn entry_name(map: Map, line: &[u8]) -> Option<&[u8]> {
    if line.contains(&0) {
        return None;
    }
    if map == Map::Sshkey {
        let Sshkey { name, value } = Sshkey::parse(line).ok()?;
        // nsscache spells no keys as nothing, `[]` or `['']`.
        return value.iter().any(|byte| !b"[]'\" ".contains(byte)).then_some(name);
    }
    Some(map.keys(line).ok()?.name)
}
