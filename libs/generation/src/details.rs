//! What has changed inside the entries. A description never holds a password field.

use std::collections::BTreeSet;

use nsscache_common::record::{Automount, Netgroup, Record, Sshkey, Subid, SudoRule, lines};
use nsscache_common::{Escaped, Map, key_list};

use crate::change::{Change, Entry, ShutOut};
use crate::keys::fingerprint;

impl Change<'_> {
    /// How many members the groups that stay have lost, and gained. The members of a group that goes
    /// are part of that one entry.
    pub fn memberships_moved(&self, shut_out: &ShutOut) -> (usize, usize) {
        let (map, mut lost, mut gained) = (self.map, 0, 0);
        for [old, new] in self.changed.iter().filter(|_| matches!(map, Map::Group | Map::Netgroup))
        {
            let (old, new) = (old.items(map), new.items(map));
            lost += old.difference(&new).filter(|it| !shut_out.contains(*it)).count();
            gained += new.difference(&old).count();
        }
        (lost, gained)
    }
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
            Map::Netgroup => Netgroup::parse(&self.lines).map(netgroup_items).unwrap_or_default(),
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
            Map::Passwd | Map::Group | Map::Shadow | Map::Gshadow | Map::Host | Map::Origin => {
                let lists = self.fields(map).skip(map.about().lists_from.unwrap_or(usize::MAX));
                lists.flat_map(nsscache_common::record::Names::new).map(Vec::from).collect()
            }
        }
    }

    fn fields(&self, map: Map) -> impl Iterator<Item = &[u8]> {
        self.lines.trim_ascii().splitn(map.about().fields.len(), |&byte| byte == b':')
    }
}

fn netgroup_items(Netgroup { mut members, .. }: Netgroup<'_>) -> BTreeSet<Vec<u8>> {
    let as_written = || {
        let before = members.0;
        members.next().map(|_| before[..before.len() - members.0.len()].trim_ascii().into())
    };
    std::iter::from_fn(as_written).collect()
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
