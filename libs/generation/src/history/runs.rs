//! The record of a run: each entry that it has changed, before and after, with no hash.

use std::collections::{BTreeMap, BTreeSet};

use nsscache_common::Map;
use nsscache_common::record::{Names, lines};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode, percent_encode};

use crate::feed::without_hashes;
use crate::{Change, Entry};

const MAPS: [Map; 8] = [
    Map::Passwd,
    Map::Group,
    Map::Shadow,
    Map::Sshkey,
    Map::Shutout,
    Map::Host,
    Map::Netgroup,
    Map::Sudoers,
];

pub struct Run {
    /// In seconds since 1970.
    pub at: u64,
    pub serial: u64,
    pub kind: RunKind,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RunKind {
    /// What came before it is unknown.
    First,
    Next,
    /// From here to a `Resume`, the feed has other accounts than the runs give.
    Rollback,
    Resume,
}

impl RunKind {
    pub fn name(self) -> &'static str {
        ["first", "next", "rollback", "resume"][self as usize]
    }
}

/// The lines are empty where there was no entry. A group that stays has only the members that differ.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub map: Map,
    pub name: Vec<u8>,
    pub old: Vec<u8>,
    pub new: Vec<u8>,
}

/// A group's line up to its members, and those.
pub(super) fn split_group(line: &[u8]) -> (&[u8], BTreeSet<&[u8]>) {
    let start = line.iter().rposition(|&byte| byte == b':').map_or(0, |at| at + 1);
    (&line[..start], Names::new(line[start..].trim_ascii()).collect())
}

pub(super) fn join_group<'a>(head: &[u8], members: impl Iterator<Item = &'a [u8]>) -> Vec<u8> {
    [head, &Vec::from_iter(members).join(&b','), b"\n"].concat()
}

impl Edit {
    fn new(map: Map, name: &[u8], sides: [&[u8]; 2]) -> Option<Self> {
        let [mut old, mut new] = sides.map(|lines| without_hashes(map, lines).into_owned());
        if map == Map::Group && !old.is_empty() && !new.is_empty() {
            let [a, b] = [&old, &new].map(|line| split_group(line));
            [old, new] = [(&a, &b), (&b, &a)]
                .map(|(own, other)| join_group(own.0, own.1.difference(&other.1).copied()));
        }
        (old != new).then(|| Self { map, name: name.into(), old, new })
    }

    /// Such as `passwd ~ judy uid 10009 -> 10099`.
    pub fn describe(&self) -> String {
        let [old, new] =
            [&self.old, &self.new].map(|it| Entry { name: &self.name, lines: it.into() });
        let (sign, how) = match (self.old.is_empty(), self.new.is_empty()) {
            (true, _) => ('+', new.describe(self.map, None)),
            (_, true) => ('-', old.shown_name()),
            _ => ('~', new.describe(self.map, Some(&old))),
        };
        format!("{} {sign} {how}", self.map.name())
    }

    /// The part of it that is about the user or group with this name.
    pub fn about(&self, name: &[u8]) -> Option<String> {
        if self.name == name {
            return Some(self.describe());
        }
        let has_her = |line| self.map == Map::Group && split_group(line).1.contains(name);
        let [group, her] = [&self.name[..], name].map(nsscache_common::Escaped);
        let sign = if has_her(&self.new) { '+' } else { has_her(&self.old).then_some('-')? };
        Some(format!("group ~ {group} {sign}{her}"))
    }

    /// What this and the `next` edit of its entry come to together.
    fn then(&self, next: &Self) -> Option<Self> {
        if self.map != Map::Group || self.new.is_empty() {
            return Self::new(self.map, &self.name, [&self.old, &next.new]);
        }
        let [a, b, c, d] =
            [&self.old, &self.new, &next.old, &next.new].map(|line| split_group(line));
        let side = |(head, own): &(&[u8], BTreeSet<&[u8]>), more: BTreeSet<&[u8]>| match head {
            [] => Vec::new(),
            _ => join_group(head, own.union(&more).copied()),
        };
        Self::new(self.map, &self.name, [&side(&a, &c.1 - &b.1), &side(&d, &b.1 - &c.1)])
    }
}

pub fn edits_of(changes: &[Change<'_>]) -> Vec<Edit> {
    let mut edits = Vec::new();
    for Change { map, added, changed, removed, .. } in
        changes.iter().filter(|it| MAPS.contains(&it.map))
    {
        edits.extend(added.iter().filter_map(|it| Edit::new(*map, it.name, [b"", &it.lines])));
        edits.extend(
            changed.iter().filter_map(|[a, b]| Edit::new(*map, a.name, [&a.lines, &b.lines])),
        );
        edits.extend(removed.iter().filter_map(|it| Edit::new(*map, it.name, [&it.lines, b""])));
    }
    edits
}

/// One edit for each entry that differs after these runs.
pub fn net_edits<'a>(runs: impl Iterator<Item = &'a Run>) -> Vec<Edit> {
    let mut all = BTreeMap::<_, Edit>::new();
    for edit in runs.flat_map(|run| &run.edits) {
        let key = (edit.map, &edit.name);
        let net = all.remove(&key).map_or(Some(edit.clone()), |earlier| earlier.then(edit));
        all.extend(net.map(|net| (key, net)));
    }
    all.into_values().collect()
}

/// It starts with a newline, which ends whatever a crash has left half written.
pub fn to_text(Run { at, serial, kind, edits }: &Run) -> Vec<u8> {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let line = |Edit { map, name, old, new }: &Edit| {
        let [name, old, new] = [name, old, new].map(|it| percent_encode(it, ESCAPED));
        format!("{}\t{name}\t{old}\t{new}\n", map.name())
    };
    let kind = kind.name();
    format!("\nrun\t{at}\t{serial}\t{kind}\n{}end\n", String::from_iter(edits.iter().map(line)))
        .into()
}

/// The run after a damaged one counts as a first.
pub fn parse_runs(text: &[u8]) -> Vec<Run> {
    let (mut runs, mut open, mut has_gap) = (Vec::new(), None::<Run>, false);
    for line in lines(text).map(|line| str::from_utf8(line).unwrap_or("?").trim_end_matches('\n')) {
        match (&Vec::from_iter(line.split('\t'))[..], &mut open) {
            ([""], _) => {}
            (["run", at, serial, kind], _) => {
                let known = [RunKind::Next, RunKind::Rollback, RunKind::Resume]
                    .into_iter()
                    .find(|it| it.name() == *kind);
                let kind = known.filter(|_| !has_gap && open.is_none()).unwrap_or(RunKind::First);
                let run = |(at, serial)| Run { at, serial, kind, edits: Vec::new() };
                (open, has_gap) = (at.parse().ok().zip(serial.parse().ok()).map(run), false);
            }
            (["end"], Some(_)) => runs.extend(open.take()),
            ([map, name, old, new], Some(run)) => {
                let [name, old, new] =
                    [name, old, new].map(|it| percent_decode(it.as_bytes()).collect());
                run.edits.extend(Map::named(map).map(|map| Edit { map, name, old, new }));
            }
            _ => (open, has_gap) = (None, true),
        }
    }
    runs
}
