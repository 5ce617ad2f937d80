//! The ledger's lines about a few entries, taken out of its text and put back. Parsing and writing
//! all of it would take as long as a whole run.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::lines;
use percent_encoding::percent_decode;

use super::format::escaped;
use crate::source::directory::{Bytes, Origin, digest};

const DISABLED: &[u8] = b"user\tdisabled\t";

pub struct LedgerExcerpt<'a> {
    whole: &'a [u8],
    /// Each with its position in `whole`.
    lines: Vec<(usize, &'a [u8])>,
}

/// The name and origin of each user who holds one of these names, or is at one of these origins.
pub fn users_in(text: &[u8], names: &[&[u8]], origins: &[&[u8]]) -> Vec<(Bytes, Origin)> {
    let [names, origins] = [names, origins].map(|all| escaped_set(all.iter().copied()));
    let holder = |line: &[u8]| {
        let fields = line.strip_prefix(b"user\tholds\t")?;
        let (name, origin) = (field(fields, 0), last_field(fields));
        (names.contains(name) || origins.contains(origin))
            .then(|| (percent_decode(name).collect(), percent_decode(origin).collect()))
    };
    lines(text).filter_map(holder).collect()
}

impl<'a> LedgerExcerpt<'a> {
    pub fn of(whole: &'a [u8], users: &BTreeSet<Origin>, groups: &BTreeSet<Origin>) -> Self {
        let seen =
            [(Map::Passwd, users), (Map::Group, groups)].into_iter().flat_map(|(map, all)| {
                all.iter().map(move |it| format!("seen\t\t{}\t{:016x}", map.name(), digest(it)))
            });
        let seen = HashSet::from_iter(seen.map(String::into_bytes));
        let [users, groups] = [users, groups].map(|all| escaped_set(all.iter().map(|it| &**it)));
        let is_wanted = |&(at, line): &(usize, &[u8])| match (field(line, 0), field(line, 1)) {
            (b"seen", _) => seen.contains(subject(line)),
            (b"user", b"holds") => users.contains(last_field(line)),
            (b"user", b"disabled") => users.contains(field(line, 3)),
            (b"group", b"holds") => groups.contains(last_field(line)),
            (b"group", b"skipped") => groups.contains(field(line, 3)),
            (verb, _) => at == 0 || matches!(verb, b"written" | b"source"),
        };
        Self { whole, lines: placed(whole).filter(is_wanted).collect() }
    }

    pub fn text(&self) -> Vec<u8> {
        self.lines.iter().flat_map(|it| it.1).copied().collect()
    }

    /// The whole ledger with `new` in place of the excerpt. It is `None` unless the two differ only in
    /// times and in further locks.
    pub fn replaced_by(&self, new: &[u8]) -> Option<Vec<u8>> {
        let mut new = HashMap::from_iter(lines(new).map(|line| (subject(line), line)));
        let replace =
            |&(at, old): &(usize, &[u8])| Some((at, old.len(), new.remove(subject(old))?));
        let mut edits = self.lines.iter().map(replace).collect::<Option<Vec<_>>>()?;
        for line in new.into_values() {
            edits.push((self.place_of_lock(line.strip_prefix(DISABLED)?)?, 0, line));
        }
        edits.sort_unstable_by_key(|&(at, length, line)| (at, length, field(line, 2)));
        Some(nsscache_generation::spliced(self.whole, &edits))
    }

    /// Where a whole run would write it.
    fn place_of_lock(&self, fields: &[u8]) -> Option<usize> {
        let name = |fields: &[u8]| Vec::from_iter(percent_decode(field(fields, 0)));
        let own = name(fields);
        let comes_later = |(_, line): &(usize, &[u8])| match line.strip_prefix(DISABLED) {
            Some(other) => name(other) > own,
            None => !line.starts_with(b"user\tleft\t") && !line.starts_with(b"user\tskipped\t"),
        };
        placed(self.whole).skip(2).find(comes_later).map(|it| it.0)
    }
}

fn placed(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    lines(text).scan(0, |end, line| Some((std::mem::replace(end, *end + line.len()), line)))
}

/// The fields that say what a line is about. Only the rest of it may change.
fn subject(line: &[u8]) -> &[u8] {
    let count = match field(line, 0) {
        b"written" => 1,
        b"source" => 3,
        b"seen" => 4,
        _ if line.starts_with(DISABLED) => 4,
        _ => return line,
    };
    memchr::memchr_iter(b'\t', line).nth(count - 1).map_or(line, |end| &line[..end])
}

fn field(line: &[u8], at: usize) -> &[u8] {
    line.split(|&byte| byte == b'\t').nth(at).unwrap_or_default()
}

fn last_field(line: &[u8]) -> &[u8] {
    let start = memchr::memrchr(b'\t', line).map_or(0, |tab| tab + 1);
    line[start..].strip_suffix(b"\n").unwrap_or_default()
}

fn escaped_set<'v>(values: impl Iterator<Item = &'v [u8]>) -> HashSet<Vec<u8>> {
    values.map(|it| escaped(it).to_string().into_bytes()).collect()
}
