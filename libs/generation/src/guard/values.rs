//! What vanishes from many accounts at once, and the entries of the maps that are not accounts.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;

use super::lines::{field, rewritten, with_field, with_old_lines};
use super::members::{hold_members, with_kept};
use super::{Batch, Facts, Guard, Kind, Names, Subject};
use crate::{Change, Texts, named_lines};

/// Each field that can vanish, with its position in the line.
const FIELDS: [(Map, Kind, isize); 4] = [
    (Map::Passwd, Kind::Shell, -1),
    (Map::Shadow, Kind::Password, 1),
    (Map::Shadow, Kind::Expiry, 7),
    (Map::Host, Kind::Hosts, 1),
];

/// Gives the old text of a map.
pub type Old<'a> = &'a dyn Fn(Map) -> &'a [u8];

/// Which users and groups there are has to be settled already.
pub fn hold_values(guard: &mut Guard, old: Old<'_>, new: &mut Texts, facts: &dyn Facts) {
    let mut withheld = Names::default();
    for map in Vec::from_iter(
        new.keys().copied().filter(|&map| facts.is_written(map) && !map.about().is_implied),
    ) {
        let (old_text, new_text) = (old(map), &new[&map][..]);
        let is_same = old_text == new_text || old_text.is_empty();
        let texts = if is_same { [&[][..]; 2] } else { [old_text, new_text] };
        let change = Change::between(map, texts[0], texts[1]);
        let passwds = [old(Map::Passwd), new.get(&Map::Passwd).map_or(old(Map::Passwd), |it| it)];
        let ended = std::cell::LazyCell::new(|| ended_accounts(passwds));
        let is_of_users =
            !matches!(map, Map::Gshadow | Map::Netgroup | Map::Automount | Map::Sudoers);
        let stays = |name: &[u8]| !is_of_users || !ended.contains(name);
        let judge = Judge { change: &change, old_text, facts, stays: &stays };

        let mut text = Cow::from(new_text);
        let gone = judge.entries(guard);
        if !gone.is_empty() {
            text = with_old_lines(map, &text, old_text, &gone).into();
        }
        for (_, kind, at) in FIELDS.into_iter().filter(|it| it.0 == map) {
            let kept = judge.values(guard, kind, at);
            let edit = |name, line| match kept.get(name) {
                Some(value) => Some(with_field(line, at, value).into()),
                None => Some(line.into()),
            };
            if !kept.is_empty() {
                text = rewritten(map, &text, edit, [].into_iter()).into();
            }
            // That is how a sync marks a user whom it has disabled.
            let disabled = kept.iter().filter(|it| kind == Kind::Expiry && *it.1 == b"1");
            withheld.extend(disabled.map(|it| it.0.to_vec()));
        }
        if map == Map::Netgroup {
            let kept = hold_members(guard, map, texts, facts);
            text = if kept.is_empty() { text } else { with_kept(map, &text, &kept).into() };
        }
        if let Cow::Owned(text) = text {
            new.insert(map, text.into());
        }
    }
    if let Some(keys) = new.get_mut(&Map::Sshkey).filter(|_| !withheld.is_empty()) {
        *keys = with_old_lines(Map::Sshkey, keys, old(Map::Sshkey), &withheld).into();
    }
}

/// The names that have left passwd, or have another uid. What they had must go to nobody else.
fn ended_accounts([old, new]: [&[u8]; 2]) -> HashSet<&[u8]> {
    let Change { removed, changed, .. } = Change::if_any(Map::Passwd, old, new);
    let moved = changed.iter().filter(|[old, new]| field(&old.lines, 2) != field(&new.lines, 2));
    removed.iter().chain(moved.map(|[old, _]| old)).map(|entry| entry.name).collect()
}

struct Judge<'a> {
    change: &'a Change<'a>,
    old_text: &'a [u8],
    facts: &'a dyn Facts,
    stays: &'a dyn Fn(&[u8]) -> bool,
}

impl<'a> Judge<'a> {
    /// The entries that are held.
    fn entries(&self, guard: &mut Guard) -> Names {
        let (Change { map, removed, added, after, .. }, facts) = (self.change, self.facts);
        let mut held = Names::default();
        if matches!(map, Map::Passwd | Map::Group) {
            return held;
        }
        // A role that is deleted is a revocation. Only all of them at once look like a wrong base.
        let is_emptied = *map == Map::Sudoers && *after == 0 && !facts.has_sudo_roles();
        let is_absence = |name: &[u8]| match *map == Map::Sudoers {
            true => is_emptied,
            false => (self.stays)(name) && !(*map == Map::Sshkey && facts.is_shut_out(name)),
        };
        for directory in facts.directories(*map) {
            let is_its = |name: &&[u8]| facts.directory_of(*map, name) == directory;
            let gone = removed.iter().filter(|it| !facts.is_judged(*map, it)).map(|it| it.name);
            let gone = Vec::from_iter(gone.filter(is_its).filter(|name| is_absence(name)));
            let before = || {
                let names = named_lines(*map, self.old_text).map(|(name, _)| name);
                HashSet::from_iter(names.filter(is_its)).len()
            };
            let is_hidden = *map == Map::Sshkey
                && gone.len() > 1
                && gone.iter().all(|name| facts.is_unchanged(*map, name))
                && gone.len() == before();
            let objection = match is_emptied {
                true => Some("sudoers would be empty".into()),
                false => is_hidden.then(|| "no key is left, though no entry has changed".into()),
            };
            held.extend(guard.judge(Batch {
                gained: added.iter().map(|it| it.name).filter(is_its).count(),
                objection,
                hint: facts.hint(directory, *map),
                ..Batch::new(Subject::new(directory, *map, Kind::Gone), gone, &before)
            }));
        }
        held
    }

    /// The values of one field that are held, by name.
    fn values(&self, guard: &mut Guard, kind: Kind, at: isize) -> HashMap<&'a [u8], &'a [u8]> {
        let (map, facts) = (self.change.map, self.facts);
        let is_set = |line: &[u8]| !matches!(field(line, at), b"" | b"*" | b"-1");
        let vanished = self.change.changed.iter().filter(|[old, new]| {
            is_set(&old.lines)
                && !is_set(&new.lines)
                && !facts.is_judged(map, old)
                && !facts.is_meant(kind, old.name)
                && (self.stays)(old.name)
        });
        let mut values =
            HashMap::from_iter(vanished.map(|[old, _]| (old.name, field(&old.lines, at))));
        let mut held = Names::default();
        for directory in facts.directories(map) {
            let is_its = |name: &&[u8]| facts.directory_of(map, name) == directory;
            let before = || {
                named_lines(map, self.old_text).filter(|it| is_set(it.1) && is_its(&it.0)).count()
            };
            let names = values.keys().copied().filter(is_its);
            let is_hidden =
                kind == Kind::Expiry && names.clone().any(|it| facts.is_unchanged(map, it));
            held.extend(guard.judge(Batch {
                objection:
                    is_hidden.then(|| "an expiry has left an entry that has not changed".into()),
                ..Batch::new(Subject::new(directory, map, kind), names, &before)
            }));
        }
        values.retain(|name, _| held.contains(*name));
        values
    }
}
