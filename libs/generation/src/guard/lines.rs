//! Putting old lines and fields back into a new text.

use std::borrow::Cow;

use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_common::record::{Netgroup, Record, claimed_name, lines};

use super::Names;
use crate::{entry_name, named_lines};

/// A line of sshkey that has no keys is no entry, but has a name.
pub fn name_of(map: Map, line: &[u8]) -> &[u8] {
    entry_name(map, line).unwrap_or_else(|| claimed_name(line))
}

/// `text` with what `edit` makes of each line, and then `added`. A sorted text stays sorted.
pub fn rewritten<'a>(
    map: Map,
    text: &'a [u8],
    edit: impl Fn(&'a [u8], &'a [u8]) -> Option<Cow<'a, [u8]>>,
    added: impl Iterator<Item = &'a [u8]>,
) -> Vec<u8> {
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
    let edited = lines(text).filter_map(|line| edit(name_of(map, line), line));
    let mut all = Vec::from_iter(edited.chain(added.map(Cow::from)));
    if map != Map::Sudoers && lines(text).is_sorted_by_key(|line| name_of(map, line)) {
        all.sort_by_cached_key(|line| name_of(map, line).to_vec());
    }
    let mut text = Vec::with_capacity(text.len());
    for line in all {
        text.extend_from_slice(line.strip_suffix(b"\n").unwrap_or(&line));
        text.push(b'\n');
    }
    text
}

/// `new` with the lines of `old` for these names.
pub fn with_old_lines(map: Map, new: &[u8], old: &[u8], names: &Names) -> Vec<u8> {
    let kept = named_lines(map, old).filter(|(name, _)| names.contains(*name)).map(|it| it.1);
    let text = rewritten(map, new, |name, line| (!names.contains(name)).then(|| line.into()), kept);
    in_order_of(old, map, text)
}

/// Another program's order can matter, since the first of two lines with one id wins.
pub fn in_order_of(old: &[u8], map: Map, text: Vec<u8>) -> Vec<u8> {
    if named_lines(map, old).is_sorted_by_key(|it| it.0) {
        return text;
    }
    let mut places = HashMap::default();
    for (place, (name, _)) in named_lines(map, old).enumerate() {
        places.entry(name).or_insert(place);
    }
    let mut place = 0;
    let mut all = Vec::from_iter(lines(&text).map(|line| {
        place = places.get(name_of(map, line)).copied().unwrap_or(place);
        (place, line)
    }));
    all.sort_by_key(|it| it.0);
    all.into_iter().flat_map(|it| it.1).copied().collect()
}

/// A full name can hold a colon, so a field after it counts from the end, by a negative number.
pub fn field(line: &[u8], at: isize) -> &[u8] {
    let mut fields = line.trim_ascii_end().split(|&byte| byte == b':');
    let found =
        if at < 0 { fields.nth_back(at.unsigned_abs() - 1) } else { fields.nth(at as usize) };
    found.unwrap_or_default()
}

pub fn with_field(line: &[u8], at: isize, value: &[u8]) -> Vec<u8> {
    let mut fields = Vec::from_iter(line.trim_ascii_end().split(|&byte| byte == b':'));
    let at = if at < 0 { fields.len().saturating_add_signed(at) } else { at as usize };
    // The old form of a shadow line ends before the expiry.
    fields.resize(if at < fields.len() { fields.len() } else { at + 2 }, b"");
    fields[at] = value;
    [&fields.join(&b':')[..], b"\n"].concat()
}

pub fn members(map: Map, line: &[u8]) -> Vec<&[u8]> {
    if map == Map::Netgroup {
        let mut members = Netgroup::parse(line).map(|it| it.members).ok();
        return std::iter::from_fn(|| members.as_mut()?.next_written()).collect();
    }
    map.keys(line).map(|keys| keys.members.collect()).unwrap_or_default()
}

pub fn with_members(map: Map, line: &[u8], members: &[&[u8]]) -> Vec<u8> {
    match map == Map::Netgroup {
        true => [name_of(map, line), b" ", &members.join(&b' '), b"\n"].concat(),
        false => with_field(line, 3, &members.join(&b',')),
    }
}
