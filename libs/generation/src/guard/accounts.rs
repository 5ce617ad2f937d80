//! Users and groups that are gone or renumbered, for a publisher that has only the texts. A sync
//! does this on the entries, where it knows more.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;

use super::lines::{field, in_order_of, members, name_of, rewritten, with_field, with_members};
use super::members::{KeptMembers, with_kept};
use super::values::Old;
use super::{Batch, Facts, Guard, Kind, Names, Subject};
use crate::{Change, Texts, named_lines};

const OF_USERS: [Map; 9] = [
    Map::Access,
    Map::Passwd,
    Map::Shadow,
    Map::Sshkey,
    Map::Host,
    Map::Subuid,
    Map::Subgid,
    Map::Origin,
    Map::Names,
];

/// What is held of the users, or of the groups.
#[derive(Default)]
struct Kept<'a> {
    gone: Names,
    /// For the new name of each entry that keeps its identity, the old line.
    moved: HashMap<Vec<u8>, &'a [u8]>,
    /// The newcomers who ask for an id that is kept.
    waiting: Names,
}

pub(super) fn hold_accounts(guard: &mut Guard, old: Old<'_>, new: &mut Texts, facts: &dyn Facts) {
    let users = Kept::judge(guard, Map::Passwd, (old, new), facts, false);
    // Primary groups would otherwise move away from their users.
    let groups = Kept::judge(guard, Map::Group, (old, new), facts, !users.moved.is_empty());
    for (kept, maps) in [(&users, &OF_USERS[..]), (&groups, &[Map::Group, Map::Gshadow])] {
        for (&map, text) in new.iter_mut().filter(|(map, _)| !kept.is_empty() && maps.contains(map))
        {
            *text = kept.put_into(map, text, old(map), facts).into();
        }
    }
    if let Some(text) = new.get_mut(&Map::Group).filter(|_| !users.is_empty() || !groups.is_empty())
    {
        *text = users.put_into_groups(text, old(Map::Group), &groups.gone, facts).into();
    }
}

/// The positions of the fields that tie an entry to its files.
fn identity(map: Map) -> &'static [isize] {
    if map == Map::Passwd { &[0, 2, 3, -2] } else { &[0, 2] }
}

impl<'a> Kept<'a> {
    fn judge(
        guard: &mut Guard,
        map: Map,
        (old, new): (Old<'a>, &Texts),
        facts: &dyn Facts,
        follows_users: bool,
    ) -> Self {
        let Some(new) = new.get(&map) else { return Self::default() };
        let change = Change::if_any(map, old(map), new);
        let added =
            HashMap::from_iter(change.added.iter().map(|it| (field(&it.lines, 2), it.name)));
        let (mut gone, mut moved) = (Vec::new(), HashMap::default());
        for entry in change.removed.iter().filter(|it| !facts.is_judged(map, it)) {
            match added.get(field(&entry.lines, 2)) {
                Some(&name) => drop(moved.insert(entry.name, name)),
                None if map == Map::Passwd && facts.is_shut_out(entry.name) => {}
                None => gone.push(entry.name),
            }
        }
        for [old, new] in change.changed.iter().filter(|[old, _]| !facts.is_judged(map, old)) {
            if identity(map).iter().any(|&at| field(&old.lines, at) != field(&new.lines, at)) {
                moved.insert(old.name, new.name);
            }
        }
        let (subject, before) = (|kind| Subject::new("", map, kind), || change.before);
        let gone =
            Batch::new(subject(Kind::Gone), gone, &before).empties_its_map(change.after == 0);
        let gone = guard.judge(Batch { gained: change.added.len(), ..gone });
        let held = guard.judge(Batch {
            objection: follows_users.then(|| "the ids of the users are held".into()),
            ..Batch::new(subject(Kind::Identity), moved.keys().copied(), &before)
        });

        let (mut kept, mut ids) = (Self { gone, ..Self::default() }, HashSet::default());
        for (name, line) in named_lines(map, old(map)).filter(|it| held.contains(it.0)) {
            kept.moved.entry(moved[name].into()).or_insert(line);
            ids.insert(field(line, 2));
        }
        let takers =
            added.iter().filter(|(id, name)| ids.contains(*id) && !kept.moved.contains_key(**name));
        kept.waiting = takers.map(|(_, name)| name.to_vec()).collect();
        kept
    }

    fn is_empty(&self) -> bool {
        self.gone.is_empty() && self.moved.is_empty()
    }

    fn old_name<'n>(&'n self, name: &'n [u8]) -> &'n [u8] {
        self.moved.get(name).map_or(name, |line| field(line, 0))
    }

    /// A line that the new text still has for a held name counts, since it may be bad news.
    fn put_into(&self, map: Map, new: &[u8], old: &[u8], facts: &dyn Facts) -> Vec<u8> {
        let edit = |name: &[u8], line| match self.moved.get(name) {
            None => (!self.waiting.contains(name)).then_some(Cow::from(line)),
            Some(old) => {
                let fields = if map.about().is_basic { identity(map) } else { &[0] };
                let put = |line: Vec<u8>, &at: &isize| with_field(&line, at, field(old, at));
                Some(fields.iter().fold(Vec::from(line), put).into())
            }
        };
        let stated = nsscache_common::record::lines(new).map(|line| name_of(map, line));
        let stated = HashSet::from_iter(stated.filter(|name| self.gone.contains(*name)));
        let is_kept = |name: &[u8]| {
            self.gone.contains(name)
                && !stated.contains(name)
                && !(map == Map::Sshkey && facts.is_shut_out(name))
        };
        let kept = named_lines(map, old).filter(|it| is_kept(it.0)).map(|it| it.1);
        in_order_of(old, map, rewritten(map, new, edit, kept))
    }

    /// `kept_groups` have their old lines, which may list users who have been shut out since.
    fn put_into_groups(
        &self,
        new: &[u8],
        old: &[u8],
        kept_groups: &Names,
        facts: &dyn Facts,
    ) -> Vec<u8> {
        let map = Map::Group;
        let edit = |name: &[u8], line| {
            let listed = members(map, line);
            let stay =
                listed.iter().filter(|it| !(kept_groups.contains(name) && facts.is_shut_out(it)));
            let stay = Vec::from_iter(stay.map(|member| self.old_name(member)));
            Some(if stay == listed {
                Cow::from(line)
            } else {
                with_members(map, line, &stay).into()
            })
        };
        let text = rewritten(map, new, edit, [].into_iter());
        // A writer that goes on listing absent users has said so where it lists one no longer.
        let lists_them = named_lines(map, new)
            .filter(|(name, _)| !kept_groups.contains(*name))
            .any(|(_, line)| members(map, line).iter().any(|it| self.gone.contains(*it)));
        let mut kept = KeptMembers::default();
        for (group, line) in named_lines(map, old).filter(|_| !lists_them) {
            for member in members(map, line).into_iter().filter(|it| self.gone.contains(*it)) {
                kept.entry(group.into()).or_default().push(member.into());
            }
        }
        with_kept(map, &text, &kept)
    }
}
