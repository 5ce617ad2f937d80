//! What has changed in one entry, in words. They never hold a password field.

use std::collections::BTreeSet;

use nsscache_common::record::{Record, Sshkey, lines};
use nsscache_common::{Escaped, Map, key_list};

use crate::change::Entry;
use crate::keys::fingerprint;

impl Entry<'_> {
    /// Such as `judy uid 10009 -> 10099`, or `hpc-admins +bob`. With no `old`, the entry is new.
    pub fn describe(&self, map: Map, old: Option<&Self>) -> String {
        let mut words = vec![Escaped(self.name).to_string()];
        let names = map.about().fields.iter().take(map.about().lists_from.unwrap_or(usize::MAX));
        let fields = old
            .filter(|_| !map.every_line_counts())
            .into_iter()
            .flat_map(|old| old.fields(map).zip(self.fields(map)));
        for (&name, (old, new)) in names.zip(fields).filter(|(_, (old, new))| old != new) {
            words.push(match name {
                "password" => "password changed".into(),
                _ => format!("{name} {} -> {}", value(old), value(new)),
            });
        }
        let (before, after) = (old.map(|old| old.items(map)).unwrap_or_default(), self.items(map));
        for (sign, these, others) in [('+', &after, &before), ('-', &before, &after)] {
            words.extend(
                these.difference(others).map(|item| format!("{sign}{}", item_name(map, item))),
            );
        }
        words.join(" ")
    }

    /// Its members, or its keys.
    pub(crate) fn items(&self, map: Map) -> BTreeSet<Vec<u8>> {
        match map {
            Map::Sshkey => {
                let list = |line| key_list::parse(Sshkey::parse(line).ok()?.value).ok();
                lines(&self.lines).filter_map(list).flatten().collect()
            }
            Map::Passwd | Map::Group | Map::Shadow | Map::Gshadow | Map::Host => {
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
