//! Taking an excerpt's lines out of the texts, and putting its new ones in.

use std::collections::{BTreeMap, BTreeSet};

use nsscache_common::Map;
use nsscache_common::record::{Group, Record, lines};
use nsscache_generation::guard::Names;
use nsscache_generation::identity::marker_of;
use nsscache_generation::{Text, Texts, spliced};

use super::basis::{Basis, line_of, name_on, place_of};
use super::entries::{Entries, entry_keys_on};
use super::news::News;
use crate::render::{group_line, with_members};
use crate::source::directory::Bytes;

pub struct TextExcerpt<'a> {
    pub basis: &'a Basis,
    pub entries: &'a Entries,
    pub news: &'a News<'a>,
    /// The groups' names in the maps.
    pub groups: BTreeSet<Bytes>,
}

/// The lines of one map that change, by name: as each was, and as it is. An empty one is none.
#[derive(Default)]
pub struct Edits(pub BTreeMap<Bytes, [Vec<u8>; 2]>);

impl TextExcerpt<'_> {
    pub fn texts(&self, maps: &[Map]) -> Texts {
        maps.iter().map(|&map| (map, self.lines_of(map).into())).collect()
    }

    /// It is `None` where only a whole run can tell. `shut_out` has those of the excerpt.
    pub fn edits(&self, map: Map, new: &[u8], shut_out: &Names) -> Option<Edits> {
        let (Entries { names, freed_keys, .. }, mut edits) = (self.entries, Edits::default());
        let mut due = BTreeSet::from_iter(lines(new).map(name_on));
        if map == Map::Identity {
            // The others' values are as they were, and only the whole tells whose each is.
            let values = self.news.newcomers.iter().flat_map(|it| it.identities.iter());
            let values = BTreeSet::from_iter(values.flat_map(|it| [it.into(), marker_of(it)]));
            due.retain(|key| values.contains(*key));
        } else {
            due.extend(if map == Map::Group { &self.groups } else { names }.iter().map(|it| &**it));
        }
        // Other users may need a group's line in the names map, though none in the excerpt does.
        for key in freed_keys.iter().filter(|it| map == Map::Names && line_of(new, it).is_empty()) {
            self.entries.others_with(self.basis, key).next().is_none().then_some(())?;
            due.insert(key);
        }
        for name in due {
            let (old, new) = (self.basis.line(map, name), line_of(new, name));
            let new = match map == Map::Group && !old.is_empty() {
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

    fn lines_of(&self, map: Map) -> Vec<u8> {
        let (Entries { names: users, keys, .. }, line) =
            (self.entries, |name| self.basis.line(map, name));
        if map == Map::Group {
            let narrowed = self
                .groups
                .iter()
                .filter_map(|name| with_members(line(name), |it| users.contains(it)));
            return narrowed.flatten().collect();
        }
        let mut names =
            BTreeSet::from_iter(users.iter().map(|it| &**it).filter(|_| map != Map::Identity));
        if map == Map::Names {
            names.extend(users.iter().flat_map(|it| entry_keys_on(line(it))));
            names.extend(keys.iter().map(|it| &**it));
        }
        names.into_iter().flat_map(line).copied().collect()
    }

    /// A group that is emptied is for the guards to judge, unless its members are shut out.
    fn with_other_members(
        &self,
        old: Group<'_>,
        new: Group<'_>,
        shut_out: &Names,
    ) -> Option<Vec<u8>> {
        let others = old.members.clone().filter(|it| !self.entries.names.contains(*it));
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
