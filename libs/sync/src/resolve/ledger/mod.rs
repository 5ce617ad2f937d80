//! The record of which entry holds each name and id, who has left, and who was skipped and why.
//! `docs/reference/accounts.md` has its rules and its format.

mod assign;
mod format;
mod grant;
mod ranges;
mod recognise;

use anyhow::{Context, Result};
use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_generation::Contents;

use crate::source::directory::{Bytes, Origin};
pub(crate) use assign::EntryChecks;
pub(crate) use ranges::Ranges;

pub struct Ledger {
    pub users: AccountTable,
    pub groups: AccountTable,
    pub(crate) ranges: Ranges,
}

#[derive(Clone)]
pub struct AccountTable {
    /// `user` or `group`.
    pub(crate) kind: &'static str,
    pub(crate) holders: Vec<Holder>,
    pub(crate) leavers: Vec<Leaver>,
    pub restrictions: Vec<Restriction>,
}

#[derive(Clone)]
pub(crate) struct Holder {
    pub name: Bytes,
    /// A site without passwd needs no uids.
    pub id: Option<u32>,
    pub lasting_id: Option<u64>,
    /// Empty if only a map tells of this holder.
    pub origin: Origin,
}

/// A name and id that were held together once.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Leaver {
    pub name: Bytes,
    pub id: Option<u32>,
    /// Whether a group may still list the name, and so mean her and no local user.
    is_listed: bool,
    /// The name of the merged directory that she came from. The first has none.
    pub directory: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
pub enum RestrictionKind {
    Skipped,
    Disabled,
}

/// Why an entry does not get all that it asks for.
#[derive(Clone)]
pub struct Restriction {
    pub kind: RestrictionKind,
    pub name: Bytes,
    pub origin: Origin,
    pub why: String,
}

impl Ledger {
    fn empty() -> Self {
        let table = |kind| AccountTable {
            kind,
            holders: Vec::new(),
            leavers: Vec::new(),
            restrictions: Vec::new(),
        };
        Self { users: table("user"), groups: table("group"), ranges: Ranges::default() }
    }

    /// All that the destinations know. Where they disagree the first is right, and a ledger comes
    /// before any map. So the maps seed a ledger that is missing, behind, or torn.
    pub(crate) fn gather(previous: &[&Contents]) -> Result<Self> {
        let mut ledger = Self::empty();
        for contents in previous {
            let Some(text) = &contents.ledger else { continue };
            let advice = "restore it, or delete it to have the maps seed a new one";
            let found = Self::parse(text)
                .with_context(|| format!("{} cannot be used; {advice}", contents.ledger_place))?;
            ledger.users.append(found.users);
            ledger.groups.append(found.groups);
            found.ranges.iter().for_each(|(uid, ids)| ledger.ranges.keep(uid, ids));
        }
        for contents in previous {
            ledger.users.seed(Map::Passwd, contents.text(Map::Passwd).unwrap_or_default());
            ledger.groups.seed(Map::Group, contents.text(Map::Group).unwrap_or_default());
            if contents.ledger.is_none() {
                ledger.users.seed(Map::Passwd, contents.old_lists.passwd());
                ledger.users.leavers.extend(contents.old_lists.leavers().map(Leaver::only_listed));
            }
        }
        [&mut ledger.users, &mut ledger.groups].into_iter().for_each(AccountTable::drop_repeats);
        Ok(ledger)
    }
}

impl Leaver {
    fn only_listed(name: &[u8]) -> Self {
        Self { name: name.into(), id: None, is_listed: true, directory: Bytes::default() }
    }
}

impl AccountTable {
    /// The names that a group may list though they mean no user here, and no local one either.
    pub(crate) fn listed_leavers(&self) -> impl Iterator<Item = &[u8]> {
        self.leavers.iter().filter(|leaver| leaver.is_listed).map(|leaver| &*leaver.name)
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

    pub(crate) fn skipped(&self) -> impl Iterator<Item = &Restriction> {
        self.restrictions.iter().filter(|restriction| restriction.kind == RestrictionKind::Skipped)
    }

    /// The remarks on entries that ask for this name, or hold it.
    pub fn restrictions_on(&self, name: &[u8]) -> impl Iterator<Item = &Restriction> {
        let holder = self.holders.iter().find(|holder| *holder.name == *name);
        self.restrictions.iter().filter(move |restriction| {
            *restriction.name == *name
                || holder.is_some_and(|holder| holder.origin == restriction.origin)
        })
    }

    /// Whether an entry other than that of `remark` holds `name`.
    pub fn is_about_a_rival(&self, name: &[u8], restriction: &Restriction) -> bool {
        self.holders.iter().any(|it| *it.name == *name && it.origin != restriction.origin)
    }

    pub fn has_left(&self, name: &[u8]) -> bool {
        self.leavers.iter().any(|leaver| *leaver.name == *name)
            && self.holders.iter().all(|it| *it.name != *name)
    }

    fn skipped_origins(&self) -> HashSet<&[u8]> {
        self.skipped().map(|restriction| &*restriction.origin).collect()
    }

    fn append(&mut self, other: Self) {
        if self.holders.is_empty() {
            self.restrictions = other.restrictions;
        }
        self.holders.extend(other.holders);
        self.leavers.extend(other.leavers);
    }

    fn seed(&mut self, map: Map, text: &[u8]) {
        let known: HashSet<_> = self.holders.iter().map(|holder| &*holder.name).collect();
        let seeds = nsscache_generation::named_lines(map, text)
            .filter(|(name, _)| !known.contains(name))
            .map(|(name, line)| Holder {
                name: name.into(),
                id: map.keys(line).ok().and_then(|keys| keys.id),
                lasting_id: None,
                origin: Origin::default(),
            });
        let seeds: Vec<_> = seeds.collect();
        self.holders.extend(seeds);
    }

    /// Leaves each name, id and entry to its first holder. The name of a later one has been in a
    /// map, so groups that list it mean no local user.
    fn drop_repeats(&mut self) {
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
    }

    /// A leaver is of interest while her id is free, or a group may list her name.
    fn tidy_leavers(&mut self) {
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
