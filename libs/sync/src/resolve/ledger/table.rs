//! The users, or the groups, of the ledger.

use std::collections::BTreeSet;

use foldhash::HashSet;
use nsscache_common::{Escaped, Map};
use nsscache_generation::named_lines;

use super::grant::{Account, Key};
use crate::source::directory::{Bytes, Claim, Origin};

#[derive(Clone, Default)]
pub struct AccountTable {
    /// `user` or `group`.
    pub(crate) kind: &'static str,
    pub(crate) holders: Vec<Holder>,
    pub(crate) leavers: Vec<Leaver>,
    pub(crate) reservations: Vec<Reservation>,
    pub(crate) reloading: Reloading,
    /// Only users have these.
    pub(crate) homes: Vec<FormerHome>,
    pub restrictions: Vec<Restriction>,
}

#[derive(Clone)]
pub(crate) struct Holder {
    pub name: Bytes,
    /// A site without passwd needs no uids.
    pub id: Option<u32>,
    pub lasting_id: Option<u64>,
    /// It is empty if this holder is known only from a map.
    pub origin: Origin,
}

/// A name and an id that once belonged to one entry.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Leaver {
    pub name: Bytes,
    pub id: Option<u32>,
    /// Whether a group may still list the name, and so mean her and no local user.
    pub is_listed: bool,
    /// The name of the merged directory that she came from. The first has none.
    pub directory: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RestrictionKind {
    Skipped,
    Disabled,
    /// It gets only the line of the group that it has replaced.
    Replacing,
}

/// Why an entry does not get all that it asks for.
#[derive(Clone)]
pub struct Restriction {
    pub kind: RestrictionKind,
    pub name: Bytes,
    pub origin: Origin,
    pub why: String,
}

impl Holder {
    pub fn account(&self) -> Account<'_> {
        Account { name: &self.name, id: self.id }
    }
}

impl RestrictionKind {
    pub(super) const ALL: [Self; 3] = [Self::Skipped, Self::Disabled, Self::Replacing];

    pub(super) fn word(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Disabled => "disabled",
            Self::Replacing => "limited",
        }
    }
}

impl Restriction {
    pub(crate) fn new(kind: RestrictionKind, claim: &Claim, why: &str) -> Self {
        Self { kind, name: claim.name.clone(), origin: claim.origin.clone(), why: why.into() }
    }
}

impl Leaver {
    pub fn only_listed(name: &[u8]) -> Self {
        Self { name: name.into(), id: None, is_listed: true, directory: Bytes::default() }
    }
}

#[derive(Clone)]
pub(crate) struct Reservation {
    /// What the entry had.
    pub holder: Holder,
    /// In seconds since 1970, or 0 if that is not known.
    pub since: u64,
    /// Otherwise the entry goes on under another name or id.
    pub has_left: bool,
}

/// A folder that a user has had as her home, and so may have filled.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FormerHome {
    pub path: Bytes,
    pub name: Bytes,
    pub uid: u32,
    pub since: u64,
}

/// The entries that a reload has yet to bring back.
#[derive(Clone, Default)]
pub(crate) struct Reloading {
    pub until: u64,
    pub ids: BTreeSet<u64>,
}

pub(crate) struct Release {
    pub name: Bytes,
    pub at: u64,
    /// Whether no sync has acted on it yet.
    pub is_new: bool,
}

impl AccountTable {
    pub(crate) fn reserved_leavers(&self) -> impl Iterator<Item = &Reservation> {
        self.reservations.iter().filter(|it| it.has_left)
    }

    /// Those that entries have, and those that are kept for them.
    pub(crate) fn accounts(&self) -> impl Iterator<Item = &Holder> {
        self.holders.iter().chain(self.reservations.iter().map(|it| &it.holder))
    }

    /// A reservation is needless while its name and id both have holders.
    pub(super) fn tidy_reservations(&mut self) {
        if self.reservations.is_empty() {
            return;
        }
        let names = HashSet::from_iter(self.holders.iter().map(|it| &it.name));
        let ids = HashSet::from_iter(self.holders.iter().map(|it| it.id));
        self.reservations.retain_mut(|Reservation { holder, has_left, .. }| {
            *has_left &= !names.contains(&holder.name);
            !names.contains(&holder.name) || (holder.id.is_some() && !ids.contains(&holder.id))
        });
        let key = |it: &Reservation| (it.holder.name.clone(), it.holder.id, it.holder.lasting_id);
        self.reservations.sort_by_cached_key(|it| (key(it), std::cmp::Reverse(it.since)));
        self.reservations.dedup_by_key(|it| key(it));
    }

    /// The names that a group may list though they mean no user here, and no local one either.
    pub(crate) fn listed_leavers(&self) -> impl Iterator<Item = &[u8]> {
        let listed =
            self.leavers.iter().filter(|leaver| leaver.is_listed).map(|leaver| &*leaver.name);
        listed.chain(self.reserved_leavers().map(|it| &*it.holder.name))
    }

    pub(crate) fn keep_listed_only(&mut self, still_listed: &HashSet<Bytes>) {
        self.leavers.iter_mut().for_each(|it| it.is_listed &= still_listed.contains(&it.name));
        self.tidy_leavers();
    }

    /// How many of the holders were in the map.
    pub(crate) fn served(&self) -> usize {
        let skipped = self.skipped_origins();
        self.holders.iter().filter(|holder| !skipped.contains(&*holder.origin)).count()
    }

    pub(crate) fn skipped(&self) -> usize {
        self.restricted(RestrictionKind::Skipped).count()
    }

    pub(crate) fn restricted(&self, kind: RestrictionKind) -> impl Iterator<Item = &Restriction> {
        self.restrictions.iter().filter(move |restriction| restriction.kind == kind)
    }

    /// Describes each restriction on an entry that asks for this name or holds it, and says
    /// whether another entry is the holder.
    pub fn restrictions_on(&self, name: &[u8]) -> Vec<(String, bool)> {
        let holder = self.holders.iter().find(|it| *it.name == *name).map(|it| &it.origin);
        let describe = |Restriction { kind, name, origin, why }: &Restriction| {
            let verb = kind.word();
            let why = why.replace(char::is_control, " ");
            let text = format!("the sync {verb} {} ({}): {why}", Escaped(name), Escaped(origin));
            (text, holder.is_some_and(|holder| holder != origin))
        };
        let is_hers = |it: &&Restriction| *it.name == *name || holder == Some(&it.origin);
        self.restrictions.iter().filter(is_hers).map(describe).collect()
    }

    pub fn has_left(&self, name: &[u8]) -> bool {
        self.leavers.iter().any(|leaver| *leaver.name == *name)
            && self.holders.iter().all(|it| *it.name != *name)
    }

    pub(crate) fn id_word(&self) -> &'static str {
        if self.kind == "user" { "uid" } else { "gid" }
    }

    pub(crate) fn word_for(&self, key: &Key<'_>) -> &'static str {
        if matches!(key, Key::Name(_)) { "name" } else { self.id_word() }
    }

    pub(crate) fn skipped_origins(&self) -> HashSet<&[u8]> {
        self.restricted(RestrictionKind::Skipped).map(|restriction| &*restriction.origin).collect()
    }

    pub(super) fn append(&mut self, other: Self) {
        if self.holders.is_empty() {
            (self.restrictions, self.reloading) = (other.restrictions, other.reloading);
        }
        self.reservations.extend(other.reservations);
        self.homes.extend(other.homes);
        self.holders.extend(other.holders);
        self.leavers.extend(other.leavers);
    }

    /// Adds the accounts of a map's text whose names have no holder, but for those of `leavers`.
    pub(super) fn seed(&mut self, map: Map, text: &[u8], leavers: &[&[u8]]) {
        let known: HashSet<_> = self
            .holders
            .iter()
            .map(|holder| &*holder.name)
            .chain(leavers.iter().copied())
            .collect();
        let unknown = named_lines(map, text).filter(|(name, _)| !known.contains(name));
        let seeds = Vec::from_iter(unknown.map(|(name, line)| {
            let id = map.keys(line).ok().and_then(|keys| keys.id);
            Holder { name: name.into(), id, lasting_id: None, origin: Origin::default() }
        }));
        self.holders.extend(seeds);
    }

    /// For a leaver of whom no more than this is known.
    pub(super) fn reserve(&mut self, name: &[u8], id: Option<u32>) {
        let holder = Holder { name: name.into(), id, lasting_id: None, origin: Origin::default() };
        self.reservations.push(Reservation { holder, since: 0, has_left: true });
    }

    /// Leaves each name, id and entry to its first holder. The name of a later one has been in a
    /// map, so groups that list it mean no local user.
    pub(super) fn drop_repeats(&mut self) {
        let (mut names, mut ids, mut entries) =
            (HashSet::default(), HashSet::default(), HashSet::default());
        let mut is_first = Vec::new();
        for Holder { name, id, lasting_id, origin } in &self.holders {
            let entry = (!origin.is_empty()).then_some((lasting_id, origin));
            let is_free = !names.contains(name)
                && id.is_none_or(|id| !ids.contains(&id))
                && entry.is_none_or(|entry| !entries.contains(&entry));
            if is_free {
                names.insert(name);
                ids.extend(*id);
                entries.extend(entry);
            } else if !names.contains(name) {
                self.leavers.push(Leaver::only_listed(name));
            }
            is_first.push(is_free);
        }
        let mut is_first = is_first.into_iter();
        self.holders.retain(|_| is_first.next().unwrap_or(true));
        self.tidy_reservations();
    }

    /// A leaver is kept only while her id is free, or a group may list her name.
    pub(super) fn tidy_leavers(&mut self) {
        if self.leavers.is_empty() {
            return;
        }
        let names: HashSet<_> = self.holders.iter().map(|holder| &holder.name).collect();
        let ids: HashSet<_> = self.holders.iter().filter_map(|holder| holder.id).collect();
        for leaver in &mut self.leavers {
            leaver.is_listed &= self.kind == "user" && !names.contains(&leaver.name);
            leaver.id = leaver.id.filter(|id| !ids.contains(id));
        }
        self.leavers.retain(|leaver| leaver.is_listed || leaver.id.is_some());
        self.leavers.sort_unstable();
        self.leavers.dedup();
    }
}
