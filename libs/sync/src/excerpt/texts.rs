//! Taking an excerpt's lines out of the texts, and putting its new ones in. The texts are those of
//! a run that held nothing, and so are sorted, with one line for each name.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use memchr::memrchr;
use nsscache_common::Map;
use nsscache_common::access::names::ENTRY;
use nsscache_common::record::{Group, Host, Record, first_line, lines};
use nsscache_generation::guard::Names;
use nsscache_generation::{Text, Texts, spliced};

use crate::render::{group_line, with_members};
use crate::source::directory::Bytes;

/// The maps that an excerpt makes anew.
pub const MAPS: [Map; 7] =
    [Map::Passwd, Map::Group, Map::Shadow, Map::Sshkey, Map::Host, Map::Shutout, Map::Names];

pub struct TextExcerpt<'a> {
    pub whole: &'a Texts,
    pub users: &'a BTreeSet<Bytes>,
    pub groups: BTreeSet<Bytes>,
    /// What the groups go by in the names map.
    pub entry_keys: BTreeSet<Bytes>,
}

/// The lines of one map that change, by name: as each was, and as it is. An empty one is none.
#[derive(Default)]
pub struct Edits(pub BTreeMap<Bytes, [Vec<u8>; 2]>);

impl TextExcerpt<'_> {
    pub fn texts(&self) -> Texts {
        let maps = self.whole.iter().filter(|(map, _)| MAPS.contains(map));
        maps.map(|(&map, text)| (map, self.lines_of(map, text).into())).collect()
    }

    /// It is `None` if a group would be left empty by others than those who are `shut_out`, which is for
    /// the guards to judge.
    pub fn edits(&self, map: Map, new: &[u8], shut_out: &Names) -> Option<Edits> {
        let (whole, mut edits) = (self.whole.get(&map)?, Edits::default());
        let own = if map == Map::Group { &self.groups } else { self.users };
        // Other users may need a group's line in the names map, so none of those goes.
        for name in own.iter().map(|it| &**it).chain(lines(new).map(name_on)) {
            let (old, new) = (line_of(whole, name), line_of(new, name));
            let new = match map == Map::Group && old.len() + new.len() > 0 {
                true => self.with_other_members(
                    Group::parse(old).ok()?,
                    Group::parse(new).ok()?,
                    shut_out,
                )?,
                false => new.to_vec(),
            };
            if new != old {
                edits.0.insert(name.into(), [old.into(), new]);
            }
        }
        Some(edits)
    }

    fn lines_of(&self, map: Map, text: &[u8]) -> Vec<u8> {
        if map == Map::Group {
            let narrowed =
                |name: &Bytes| with_members(line_of(text, name), |it| self.users.contains(it));
            return self.groups.iter().filter_map(narrowed).flatten().collect();
        }
        let mut names = BTreeSet::from_iter(self.users.iter().map(|it| &**it));
        if map == Map::Names {
            let words = self.users.iter().filter_map(|it| Host::parse(line_of(text, it)).ok());
            names.extend(words.flat_map(|it| it.hosts).filter(|word| word.starts_with(ENTRY)));
            names.extend(self.entry_keys.iter().map(|it| &**it));
        }
        names.into_iter().flat_map(|name| line_of(text, name)).copied().collect()
    }

    fn with_other_members(
        &self,
        old: Group<'_>,
        new: Group<'_>,
        shut_out: &Names,
    ) -> Option<Vec<u8>> {
        let others = old.members.clone().filter(|it| !self.users.contains(*it));
        let mut members = Vec::from_iter(others.chain(new.members));
        members.sort();
        let is_emptied =
            members.is_empty() && old.members.into_iter().any(|it| !shut_out.contains(it));
        (!is_emptied).then(|| group_line(new.name, new.password, new.gid.into(), &members))
    }
}

impl Edits {
    pub fn applied_to(&self, text: &Text) -> Text {
        let edits = self
            .0
            .iter()
            .map(|(name, [old, new])| (place_of(text, name).start, old.len(), &new[..]));
        if self.0.is_empty() { text.clone() } else { spliced(text, &Vec::from_iter(edits)).into() }
    }

    /// The old lines, and the new.
    pub fn sides(&self) -> [Vec<u8>; 2] {
        [0, 1].map(|side| Vec::from_iter(self.0.values().map(|it| &it[side][..])).concat())
    }
}

pub fn line_of<'a>(text: &'a [u8], name: &[u8]) -> &'a [u8] {
    &text[place_of(text, name)]
}

/// Where the line with this name is, or would be.
fn place_of(text: &[u8], name: &[u8]) -> Range<usize> {
    let (mut low, mut high) = (0, text.len());
    while low < high {
        let start = memrchr(b'\n', &text[low..low.midpoint(high)]).map_or(low, |at| low + at + 1);
        let line = first_line(&text[start..]);
        match name_on(line).cmp(name) {
            std::cmp::Ordering::Less => low = start + line.len(),
            std::cmp::Ordering::Greater => high = start,
            std::cmp::Ordering::Equal => return start..start + line.len(),
        }
    }
    low..low
}

fn name_on(line: &[u8]) -> &[u8] {
    line.split(|&byte| byte == b':').next().unwrap_or_default()
}
