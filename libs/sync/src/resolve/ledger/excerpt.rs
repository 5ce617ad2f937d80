//! The ledger's lines about a few entries, taken out of its text and put back. Parsing and writing
//! all of it would take as long as a whole run.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use memchr::{memchr_iter, memmem, memrchr};
use nsscache_common::record::lines;
use nsscache_common::{Escaped, Map};
use nsscache_generation::spliced;
use percent_encoding::percent_decode;

use super::format::escaped;
use crate::source::directory::{Bytes, Claim, Origin, digest};

/// The fields of a holder's line, by their positions.
#[derive(Clone, Copy)]
pub enum By {
    Name = 2,
    Id = 3,
    Origin = 5,
}

/// The starts of the lines that an excerpt may add. The first stay near the heading, since a Secret may
/// keep only the ledger's start.
const NEW_AT_THE_START: [&str; 4] =
    ["user\tdisabled\t", "user\tleft\t", "user\tgone\t", "user\thome\t"];
const NEW_AT_THE_END: [&str; 3] = ["user\tholds\t", "group\tholds\t", "seen\t"];

/// And of those that it may take away.
const REMOVED: [&str; 2] = ["user\tholds\t", "user\tdisabled\t"];

#[derive(Clone, Copy)]
pub struct LedgerText<'a>(pub &'a [u8]);

pub struct LedgerExcerpt<'a> {
    whole: &'a [u8],
    /// Each with its position in `whole`.
    lines: Vec<(usize, &'a [u8])>,
}

impl<'a> LedgerText<'a> {
    /// The name and origin of each holder who has one of these values. `kind` is `user` or `group`.
    pub fn holders(self, kind: &str, wanted: &[(By, &[u8])]) -> Vec<(Bytes, Origin)> {
        let of = |by: By| {
            let values = wanted.iter().filter(|it| it.0 as usize == by as usize);
            Some((by as usize, escaped_set(values.map(|it| it.1)))).filter(|it| !it.1.is_empty())
        };
        let sets = Vec::from_iter([By::Name, By::Id, By::Origin].into_iter().filter_map(of));
        let found = self.starting(&format!("{kind}\tholds\t"));
        let found =
            found.filter(|line| sets.iter().any(|(at, set)| set.contains(field(line, *at))));
        let value = |line, by: By| percent_decode(field(line, by as usize));
        found.map(|it| (value(it, By::Name).collect(), value(it, By::Origin).collect())).collect()
    }

    pub fn former_homes(self) -> impl Iterator<Item = Vec<u8>> {
        self.starting("user\thome\t").map(|line| percent_decode(field(line, 4)).collect())
    }

    pub fn skipped_users(self) -> BTreeSet<Origin> {
        self.starting("user\tskipped\t").map(|it| percent_decode(field(it, 3)).collect()).collect()
    }

    /// Whether a line has a name or an id of these entries, other than those that say what they hold now.
    pub fn knows_more_of(self, kind: &str, claims: &[&Claim]) -> bool {
        let values = claims.iter().flat_map(|claim| {
            let names = claim.other_names.iter().chain([&*claim.name, &*claim.origin]);
            let ids = [
                claim.id.map(|it| it.to_string()),
                claim.lasting_id.map(|it| format!("{it:016x}")),
            ];
            names
                .map(|it| escaped(&it.to_ascii_lowercase()).to_string())
                .chain(ids.into_iter().flatten())
        });
        let values = HashSet::from_iter(values.map(|it| it.to_ascii_lowercase().into_bytes()));
        let origins = escaped_set(claims.iter().map(|it| &*it.origin));
        // A skipped entry's reason names the one to which it has lost.
        let quoted =
            |it: &&Claim| escaped(format!("\"{}\"", Escaped(&it.name)).as_bytes()).to_string();
        let (quoted, mut lower) = (Vec::from_iter(claims.iter().map(quoted)), Vec::new());
        let has_more = |line: &[u8]| match field(line, 1) {
            b"holds" if origins.contains(field(line, By::Origin as usize)) => false,
            b"disabled" if origins.contains(field(line, 3)) => false,
            b"skipped" if quoted.iter().any(|it| memmem::find(line, it.as_bytes()).is_some()) => {
                true
            }
            _ => {
                line.trim_ascii_end().clone_into(&mut lower);
                lower.make_ascii_lowercase();
                lower.split(|&byte| byte == b'\t').skip(2).any(|it| values.contains(it))
            }
        };
        !claims.is_empty() && self.starting(&format!("{kind}\t")).any(has_more)
    }

    pub fn excerpt(self, users: &BTreeSet<Origin>, groups: &BTreeSet<Origin>) -> LedgerExcerpt<'a> {
        let seen =
            [(Map::Passwd, users), (Map::Group, groups)].into_iter().flat_map(|(map, all)| {
                all.iter().map(move |it| format!("seen\t\t{}\t{:016x}", map.name(), digest(it)))
            });
        let seen = HashSet::from_iter(seen.map(String::into_bytes));
        let [users, groups] = [users, groups].map(|all| escaped_set(all.iter().map(|it| &**it)));
        let is_wanted = |&(at, line): &(usize, &[u8])| match (field(line, 0), field(line, 1)) {
            (b"seen", _) => seen.contains(subject(line)),
            (b"user", b"holds") => users.contains(field(line, By::Origin as usize)),
            (b"user", b"disabled") => users.contains(field(line, 3)),
            (b"group", b"holds") => groups.contains(field(line, By::Origin as usize)),
            (b"group", b"skipped") => groups.contains(field(line, 3)),
            (verb, _) => at == 0 || matches!(verb, b"written" | b"source"),
        };
        let placed = lines(self.0)
            .scan(0, |end, line| Some((std::mem::replace(end, *end + line.len()), line)));
        LedgerExcerpt { whole: self.0, lines: placed.filter(is_wanted).collect() }
    }

    fn starting(self, start: &str) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let start = start.to_owned();
        lines(self.0).filter(move |line| line.starts_with(start.as_bytes()))
    }
}

impl LedgerExcerpt<'_> {
    pub fn text(&self) -> Vec<u8> {
        self.lines.iter().flat_map(|it| it.1).copied().collect()
    }

    /// The whole ledger with `new` in place of the excerpt. It is `None` if the two differ in other ways
    /// than by times, locks, newcomers and leavers.
    pub fn replaced_by(&self, new: &[u8]) -> Option<Vec<u8>> {
        let is_of =
            |starts: &[&str], line: &[u8]| starts.iter().any(|it| line.starts_with(it.as_bytes()));
        let (mut unplaced, mut edits) =
            (HashMap::from_iter(lines(new).map(|it| (subject(it), it))), Vec::new());
        for &(at, old) in &self.lines {
            edits.push((
                at,
                old.len(),
                unplaced.remove(subject(old)).or(is_of(&REMOVED, old).then_some(b""))?,
            ));
        }
        let start = lines(self.whole).take(2).map(<[u8]>::len).sum();
        for line in lines(new).filter(|it| unplaced.contains_key(subject(it))) {
            let at = is_of(&NEW_AT_THE_START, line).then_some(start);
            edits.push((at.or(is_of(&NEW_AT_THE_END, line).then_some(self.whole.len()))?, 0, line));
        }
        edits.sort_by_key(|&(at, length, _)| (at, length));
        Some(spliced(self.whole, &edits))
    }
}

/// The fields that say what a line is about. The rest of it may change in place.
fn subject(line: &[u8]) -> &[u8] {
    let end = match field(line, 0) {
        b"written" => memrchr(b'\t', line),
        b"source" => memchr_iter(b'\t', line).nth(2),
        b"seen" => memchr_iter(b'\t', line).nth(3),
        _ => None,
    };
    &line[..end.unwrap_or(line.len())]
}

fn field(line: &[u8], at: usize) -> &[u8] {
    line.split(|&byte| byte == b'\t' || byte == b'\n').nth(at).unwrap_or_default()
}

fn escaped_set<'v>(values: impl Iterator<Item = &'v [u8]>) -> HashSet<Vec<u8>> {
    values.map(|it| escaped(it).to_string().into_bytes()).collect()
}
