//! The record of which entry holds each name and id, who has left, and who was skipped and why,
//! what the guards hold, and when each entry last changed.
//! `docs/reference/accounts.md` has its rules and its format.

mod assign;
mod excerpt;
mod format;
mod grant;
#[cfg(test)]
mod histories;
#[cfg(test)]
mod leavers;
mod ranges;
mod recognise;
mod release;
mod reload;
mod reservations;
mod slices;
mod table;
#[cfg(test)]
mod tests;
mod versions;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use nsscache_common::Map;
use nsscache_generation::Contents;
use nsscache_generation::guard::{Holds, shut_out_in};

use crate::source::directory::Bytes;

pub(crate) use assign::{Assignment, EntryChecks};
pub(crate) use excerpt::{By, LedgerText};
pub use format::user_at;
pub(crate) use format::written_at;
pub(crate) use grant::{Account, Key};
pub(crate) use ranges::Ranges;
pub(crate) use reload::{MIN_SUCCESSORS, detect_reload};
pub(crate) use reservations::release_advice;
pub(crate) use slices::{Layout, Slices};
use table::Release;
pub use table::{AccountTable, Restriction, RestrictionKind};
pub(crate) use table::{FormerHome, Holder, Leaver};
pub(crate) use versions::{Found, Review, Versions};

pub struct Ledger {
    pub users: AccountTable,
    pub groups: AccountTable,
    pub(crate) ranges: Ranges,
    pub(crate) slices: Slices,
    /// The assigned ids whose entries have been released, each with its entry's id.
    pub(crate) retired: BTreeMap<u32, u64>,
    pub(crate) versions: Versions,
    pub(crate) holds: Holds,
    /// The digests of the origins of the sudo roles that count though `[sudoers]` has no base.
    pub(crate) roles: BTreeSet<u64>,
    releases: Vec<Release>,
    /// These two are about the present run, and are not stored.
    pub(crate) just_released: Vec<Bytes>,
    pub(crate) is_reloading: bool,
    /// When its lines last changed, in seconds since 1970.
    written_at: u64,
}

impl Ledger {
    fn empty() -> Self {
        let table = |kind| AccountTable { kind, ..AccountTable::default() };
        let (ranges, versions, holds, roles, releases, just_released, is_reloading, written_at) =
            Default::default();
        let (users, groups) = (table("user"), table("group"));
        Self {
            users,
            groups,
            ranges,
            slices: Slices::default(),
            retired: BTreeMap::new(),
            versions,
            holds,
            roles,
            releases,
            just_released,
            is_reloading,
            written_at,
        }
    }

    /// The last change that any directory has shown, in microseconds since 1970, or 0.
    pub fn last_change(&self) -> u64 {
        self.versions.newest()
    }

    /// All that the destinations know. Where they disagree the first is right, and a ledger comes
    /// before any map. So the maps seed a ledger that is missing, behind, or torn. Also gives the
    /// damage that it has gone past.
    pub(crate) fn gather(previous: &[&Contents]) -> Result<(Self, Vec<String>)> {
        let (mut ledger, mut damage) = (Self::empty(), Vec::new());
        let ledgers = previous.iter().filter_map(|it| Some((it, it.ledger.as_ref()?)));
        for (number, (contents, text)) in ledgers.enumerate() {
            let advice = "restore it, or delete it to have the maps seed a new one";
            let unusable = || format!("{} cannot be used; {advice}", contents.ledger_place);
            let (found, fault) = Self::salvage(text).with_context(unusable)?;
            damage.extend(fault.map(|fault| format!("{}: {fault:#}", unusable())));
            if number == 0 {
                (ledger.versions, ledger.holds) = (found.versions, found.holds);
                (ledger.roles, ledger.releases) = (found.roles, found.releases);
                (ledger.slices, ledger.written_at) = (found.slices, found.written_at);
            }
            found
                .retired
                .into_iter()
                .for_each(|(id, it)| _ = ledger.retired.entry(id).or_insert(it));
            ledger.users.append(found.users);
            ledger.groups.append(found.groups);
            found.ranges.iter().for_each(|(uid, ids)| ledger.ranges.keep(uid, ids));
        }
        let has_ledger = previous.iter().any(|it| it.ledger.is_some());
        for contents in previous {
            let text = |map| contents.text(map).unwrap_or_default();
            // Under `keep_leavers`, passwd has them too.
            let shut_out = Vec::from_iter(shut_out_in(text(Map::Shutout)));
            let leavers = Vec::from_iter(shut_out.iter().map(|it| it.name).filter(|_| has_ledger));
            ledger.users.seed(Map::Passwd, text(Map::Passwd), &leavers);
            ledger.groups.seed(Map::Group, text(Map::Group), &[]);
            shut_out
                .iter()
                .filter(|_| !has_ledger)
                .for_each(|it| ledger.users.reserve(it.name, it.uid));
            // The first ledger takes over what an earlier release kept in its place.
            if contents.ledger.is_none() {
                ledger.users.seed(Map::Passwd, contents.old_lists.passwd(), &[]);
                ledger.users.leavers.extend(contents.old_lists.leavers().map(Leaver::only_listed));
            }
        }
        [&mut ledger.users, &mut ledger.groups].into_iter().for_each(AccountTable::drop_repeats);
        Ok((ledger, damage))
    }

    pub(crate) fn count(&self, count: fn(&AccountTable) -> usize) -> BTreeMap<Map, usize> {
        [(Map::Passwd, count(&self.users)), (Map::Group, count(&self.groups))].into()
    }
}
