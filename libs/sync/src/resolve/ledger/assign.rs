//! Bringing a book up to date with the directory. Users and groups go through the same code.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use nsscache_common::Escaped;

use super::grant::{Account, Refusal, Request, grant};
use super::recognise::recognise;
use super::{AccountTable, Holder, Leaver, Restriction, RestrictionKind};
use crate::Progress;
use crate::resolve::merge::directory_of;
use crate::source::directory::{Bytes, Claim, label};
use crate::summary::Summary;

/// What differs between users and groups.
pub trait EntryChecks<T> {
    /// Why the entry cannot be served. `is_holder` says that it has had this very name and id.
    fn fault(&mut self, entry: &T, is_holder: bool) -> Option<String>;

    /// What the entry grants: keys, or members.
    fn grants(&self, entry: &T) -> HashSet<Bytes>;

    /// The same, as the maps have it for this name.
    fn granted(&self, name: &[u8]) -> HashSet<Bytes>;
}

pub struct Assignment<T> {
    /// Sorted by name.
    pub accepted: Vec<T>,
    pub skipped: Vec<T>,
    /// The names that skipped holders keep.
    pub reserved: Vec<Bytes>,
    /// The winners who have kept their name and changed their id, with the id that they had.
    pub renumbered: HashSet<(Bytes, Option<u32>)>,
}

impl Holder {
    fn account(&self) -> Account<'_> {
        Account { name: &self.name, id: self.id }
    }

    /// A new entry at her DN with another id is somebody else, though with her name.
    fn keeps_name_as(&self, claim: &Claim) -> bool {
        self.name == claim.name
            && (self.lasting_id == claim.lasting_id || self.id == claim.valid_id())
    }
}

impl Claim {
    fn account(&self) -> Account<'_> {
        Account { name: &self.name, id: self.valid_id() }
    }
}

impl AccountTable {
    pub(crate) fn assign<T: AsRef<Claim> + AsMut<Claim>>(
        &mut self,
        mut entries: Vec<T>,
        checks: &mut dyn EntryChecks<T>,
        progress: &dyn Progress,
    ) -> Assignment<T> {
        let was_skipped = self.skipped_origins();
        // One that has been waiting for a name comes after one that is new, as a renamed entry is
        // where there are no lasting ids.
        fn order(claim: &Claim, is_waiting: bool) -> impl Ord {
            (is_waiting, &claim.name, claim.id, &claim.origin)
        }
        entries.sort_unstable_by(|a, b| {
            let [a, b] =
                [a, b].map(|it| order(it.as_ref(), was_skipped.contains(&*it.as_ref().origin)));
            a.cmp(&b)
        });
        // Paging can repeat an entry.
        entries.dedup_by(|a, b| a.as_ref().origin == b.as_ref().origin);

        let current = self.find_holders(&mut entries, checks);
        let is_holder =
            |at: usize| current[at].map(Holder::account) == Some(entries[at].as_ref().account());
        let mut faults: Vec<_> = (0..entries.len())
            .map(|at| {
                let known = entries[at].as_ref().fault.as_deref().map(String::from);
                known.or_else(|| checks.fault(&entries[at], is_holder(at)))
            })
            .collect();
        let claims: Vec<&Claim> = entries.iter().map(T::as_ref).collect();
        let request = |at: usize| Request {
            current: current[at].map(Holder::account),
            asked: faults[at].is_none().then(|| claims[at].account()),
        };
        let refusals = grant(&(0..claims.len()).map(request).collect::<Vec<_>>());
        for (at, refusal) in refusals.iter().enumerate() {
            let Some(Refusal { is_for_name, winner }) = *refusal else { continue };
            let is_served = faults[winner].is_none() && refusals[winner].is_none();
            let name =
                current[winner].filter(|_| !is_served).map_or(&claims[winner].name, |it| &it.name);
            let shared = if is_for_name { "name" } else { self.id_word() };
            let winner = label(self.kind, name, &claims[winner].origin);
            faults[at] = Some(format!("duplicate {shared}; {winner} wins"));
        }

        let next = self.after(&claims, &current, &faults);
        let granted = (0..claims.len()).filter(|&at| faults[at].is_none());
        self.warn_of_handovers(granted.map(|at| (claims[at], current[at])), &next, progress);
        self.warn_of_heirs(claims.iter().copied().zip(current.iter().copied()), progress);
        next.warn_of_names_alike(progress);
        let (mut reserved, mut renumbered) = (Vec::new(), HashSet::default());
        for (at, holder) in current.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?))) {
            if faults[at].is_some() {
                reserved.push(holder.name.clone());
            } else if holder.keeps_name_as(claims[at]) && !is_holder(at) {
                renumbered.insert((holder.name.clone(), holder.id));
            }
        }
        *self = next;
        self.tidy_leavers();
        for Restriction { name, origin, why, .. } in &self.restrictions {
            progress.warn(&format!("skipped {}: {why}", label(self.kind, name, origin)));
        }

        let mut faults = faults.into_iter();
        let skipped = entries.extract_if(.., |_| faults.next().flatten().is_some()).collect();
        entries.sort_unstable_by(|a, b| a.as_ref().name.cmp(&b.as_ref().name));
        Assignment { accepted: entries, skipped, reserved, renumbered }
    }

    /// An entry that has several names gets the one that it holds.
    fn find_holders<T: AsRef<Claim> + AsMut<Claim>>(
        &self,
        entries: &mut [T],
        checks: &dyn EntryChecks<T>,
    ) -> Vec<Option<&Holder>> {
        // A copy that is made to get in has to grant something that the maps do not. One that
        // grants nothing is like only an account that had nothing.
        let likeness = |at: usize, holder: &Holder| {
            let (grants, granted) = (checks.grants(&entries[at]), checks.granted(&holder.name));
            let shared = grants.intersection(&granted).count();
            let is_alike = shared == grants.len() && (shared > 0 || granted.is_empty());
            (Reverse(entries[at].as_ref().rank), is_alike, shared)
        };
        let claims: Vec<_> = entries.iter().map(T::as_ref).collect();
        let positions = recognise(&self.holders, &claims, likeness);
        let current: Vec<_> = positions.into_iter().map(|at| Some(&self.holders[at?])).collect();
        for (claim, holder) in entries.iter_mut().map(T::as_mut).zip(&current) {
            if let Some(Holder { name, .. }) = holder
                && claim.other_names.iter().any(|other| *other == **name)
            {
                claim.name = name.clone();
            }
        }
        current
    }

    /// The book as it is once the claims without a fault are granted.
    fn after(
        &self,
        claims: &[&Claim],
        current: &[Option<&Holder>],
        faults: &[Option<String>],
    ) -> Self {
        let (mut holders, mut restrictions) = (Vec::with_capacity(claims.len()), Vec::new());
        for ((claim, holder), fault) in claims.iter().zip(current).zip(faults) {
            let account =
                if fault.is_none() { Some(claim.account()) } else { holder.map(Holder::account) };
            holders.extend(account.map(|Account { name, id }| Holder {
                name: name.into(),
                id,
                lasting_id: claim.lasting_id,
                origin: claim.origin.clone(),
            }));
            restrictions.extend(fault.clone().map(|why| Restriction {
                kind: RestrictionKind::Skipped,
                name: claim.name.clone(),
                origin: claim.origin.clone(),
                why,
            }));
        }
        holders.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        restrictions.sort_unstable_by(|a, b| (&a.name, &a.origin).cmp(&(&b.name, &b.origin)));
        let stays = |old: &&Holder| {
            holders
                .binary_search_by(|new| new.name.cmp(&old.name))
                .is_ok_and(|at| holders[at].id == old.id)
        };
        let left = self.holders.iter().filter(|old| !stays(old));
        let left = left.map(|old| Leaver {
            name: old.name.clone(),
            id: old.id,
            is_listed: true,
            directory: directory_of(&old.origin).into(),
        });
        let leavers = self.leavers.iter().cloned().chain(left).collect();
        Self { kind: self.kind, holders, leavers, restrictions }
    }

    /// Says who gets what another has had.
    fn warn_of_handovers<'a>(
        &self,
        granted: impl Iterator<Item = (&'a Claim, Option<&'a Holder>)>,
        next: &Self,
        progress: &dyn Progress,
    ) {
        let by_id: HashMap<_, _> =
            next.leavers.iter().filter_map(|it| Some((it.id?, &it.name))).collect();
        let by_name: HashMap<_, _> =
            next.leavers.iter().map(|it| (it.name.to_ascii_lowercase(), it.id)).collect();
        let mut summary = Summary::of(self.kind);
        for (claim, holder) in granted {
            let Account { name, id } = claim.account();
            let label = || claim.label(self.kind);
            let is_same_entry = |it: &&Holder| it.lasting_id == claim.lasting_id;
            let kept_id = holder.filter(is_same_entry).is_some_and(|it| it.id == id);
            if let Some(&leaver) =
                id.and_then(|id| by_id.get(&id)).filter(|it| !kept_id && ****it != *name)
            {
                summary.add(
                    "given an id that another had, so it now owns that one's files",
                    || {
                        let (word, id) = (self.id_word(), id.unwrap_or_default());
                        format!("{} has the {word} {id} of \"{}\"", label(), Escaped(leaver))
                    },
                );
            }
            let had_name = holder.is_some_and(|it| it.keeps_name_as(claim));
            if !had_name
                && by_name.get(&name.to_ascii_lowercase()).is_some_and(|&former| former != id)
            {
                summary.add(
                    "given a name that another id had, with all that is granted by that name",
                    label,
                );
            }
        }
        summary.report(progress);
    }

    /// A faulty heir counts too, since she is the holder from now on.
    fn warn_of_heirs<'a>(
        &self,
        claims: impl Iterator<Item = (&'a Claim, Option<&'a Holder>)>,
        progress: &dyn Progress,
    ) {
        let (was_skipped, mut summary) = (self.skipped_origins(), Summary::of(self.kind));
        for (claim, holder) in claims.filter(|(claim, _)| was_skipped.contains(&*claim.origin)) {
            if holder.is_some_and(|it| !it.origin.is_empty() && it.origin != claim.origin) {
                summary.add(
                    "a duplicate until now, and given the account since its holder has gone",
                    || claim.label(self.kind),
                );
            }
        }
        summary.report(progress);
    }

    /// They have come together, or were in the maps before the ledger, so neither is the newcomer.
    fn warn_of_names_alike(&self, progress: &dyn Progress) {
        let (mut folded, mut summary) = (HashSet::default(), Summary::of(self.kind));
        for Holder { name, origin, .. } in &self.holders {
            if !name.iter().any(u8::is_ascii_uppercase) {
                continue;
            }
            let lower = name.to_ascii_lowercase();
            let is_held = self.holders.binary_search_by(|it| (*it.name).cmp(&lower)).is_ok();
            if is_held || !folded.insert(lower) {
                summary.add("named as another but for case, so sudo takes the two for one", || {
                    label(self.kind, name, origin)
                });
            }
        }
        summary.report(progress);
    }

    pub(crate) fn id_word(&self) -> &'static str {
        if self.kind == "user" { "uid" } else { "gid" }
    }
}
