//! How a new text differs from the old. A description never holds a password field.

use std::borrow::Cow;
use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};
use nsscache_common::record::{
    Automount, Netgroup, Record, Shutout, Sshkey, Subid, SudoRule, claimed_name, lines,
};
use nsscache_common::{Escaped, Map, key_list};

use crate::entries::named_lines;
use crate::keys::fingerprint;

/// The lists are sorted by name.
pub struct Change<'a> {
    pub map: Map,
    pub added: Vec<Entry<'a>>,
    /// Each entry as it was, and as it is.
    pub changed: Vec<[Entry<'a>; 2]>,
    pub removed: Vec<Entry<'a>>,
    pub before: usize,
    pub after: usize,
}

pub struct Entry<'a> {
    pub name: &'a [u8],
    /// The lines with that name which a lookup would use.
    pub lines: Cow<'a, [u8]>,
}

impl<'a> Change<'a> {
    pub fn between(map: Map, old_text: &'a [u8], new_text: &'a [u8]) -> Self {
        let new = by_name(map, new_text);
        let (added, changed, removed) = Default::default();
        let mut change = Self { map, added, changed, removed, before: new.len(), after: new.len() };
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

    /// For a caller that needs no counts of a text that has not changed.
    pub fn if_any(map: Map, old_text: &'a [u8], new_text: &'a [u8]) -> Self {
        let is_same = old_text == new_text;
        if is_same { Self::between(map, b"", b"") } else { Self::between(map, old_text, new_text) }
    }
}

pub(crate) fn shut_out_now(text: &[u8]) -> HashSet<&[u8]> {
    let all = lines(text).filter_map(|line| Shutout::parse(line).ok());
    all.filter(|it| it.day == 0).map(|it| it.name).collect()
}

/// The users who go from passwd, or are newly shut out. `new` lacks the maps that stay as they are.
pub fn taken_off(old: &crate::Texts, new: &crate::Texts) -> Vec<Vec<u8>> {
    let changed = |map| old.get(&map).zip(new.get(&map)).filter(|(old, new)| old != new);
    let mut all = BTreeSet::new();
    if let Some((old, new)) = changed(Map::Passwd) {
        let staying = HashSet::from_iter(lines(new).map(claimed_name));
        all.extend(lines(old).map(claimed_name).filter(|it| !staying.contains(it)));
    }
    if let Some((old, new)) = changed(Map::Shutout) {
        all.extend(shut_out_now(new).difference(&shut_out_now(old)));
    }
    all.into_iter().map(Vec::from).collect()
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

impl Entry<'_> {
    /// An automount entry goes by its file and its key.
    pub fn shown_name(&self) -> String {
        let parts = self.name.split(|&byte| byte == b'\t');
        Vec::from_iter(parts.map(|part| Escaped(part).to_string())).join(" ")
    }

    /// Such as `judy uid 10009 -> 10099`, or `hpc-admins +bob`. With no `old`, the entry is new.
    pub fn describe(&self, map: Map, old: Option<&Self>) -> String {
        let mut words = vec![self.shown_name()];
        let names = map.about().fields.iter().take(map.about().lists_from.unwrap_or(usize::MAX));
        let fields = old.filter(|_| !map.every_line_counts()).into_iter();
        let fields = fields.flat_map(|old| old.fields(map).zip(self.fields(map)));
        for (&name, (old, new)) in names.zip(fields).filter(|(_, (old, new))| old != new) {
            words.push(match name {
                "password" => "password changed".into(),
                _ => format!("{name} {} -> {}", value(old), value(new)),
            });
        }
        let (before, after) = (old.map(|old| old.items(map)).unwrap_or_default(), self.items(map));
        for (sign, these, others) in [('+', &after, &before), ('-', &before, &after)] {
            let shown = |item: &Vec<u8>| format!("{sign}{}", item_name(map, item));
            words.extend(these.difference(others).map(shown));
        }
        words.join(" ")
    }

    /// Its members, its keys, or what its lines say.
    fn items(&self, map: Map) -> BTreeSet<Vec<u8>> {
        let each =
            |item: fn(&[u8]) -> Option<Vec<u8>>| lines(&self.lines).filter_map(item).collect();
        match map {
            Map::Netgroup => {
                let mut members = Netgroup::parse(&self.lines).map(|it| it.members).ok();
                std::iter::from_fn(|| members.as_mut()?.next_written()).map(Vec::from).collect()
            }
            Map::Automount => each(|line| Some(Automount::parse(line).ok()?.value.into())),
            Map::Sudoers => each(|line| Some(SudoRule::parse(line).ok()?.rule.into())),
            Map::Subuid | Map::Subgid => each(|line| {
                let ids = Subid::parse(line).ok()?.ids;
                Some(format!("{}:{}", ids.start, ids.len()).into())
            }),
            Map::Sshkey => {
                let list = |line| key_list::parse(Sshkey::parse(line).ok()?.value).ok();
                lines(&self.lines).filter_map(list).flatten().collect()
            }
            Map::Passwd
            | Map::Group
            | Map::Shadow
            | Map::Gshadow
            | Map::Host
            | Map::Access
            | Map::Origin
            | Map::Shutout
            | Map::Names
            | Map::Identity => {
                let lists = self.fields(map).skip(map.about().lists_from.unwrap_or(usize::MAX));
                lists.flat_map(nsscache_common::record::Names::new).map(Vec::from).collect()
            }
        }
    }

    fn fields(&self, map: Map) -> impl Iterator<Item = &[u8]> {
        self.lines.trim_ascii().splitn(map.about().fields.len(), |&byte| byte == b':')
    }
}

fn value(field: &[u8]) -> String {
    let is_number = !field.is_empty() && field.iter().all(u8::is_ascii_digit);
    if is_number { Escaped(field).to_string() } else { format!("\"{}\"", Escaped(field)) }
}

fn item_name(map: Map, item: &[u8]) -> String {
    if map == Map::Sshkey {
        fingerprint(item).unwrap_or("(a broken key)".into())
    } else {
        Escaped(item).to_string()
    }
}
