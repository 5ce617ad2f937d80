//! Bringing a table of the ledger up to date with the directory. Users and groups share this code.

use std::cmp::Reverse;

use foldhash::{HashMap, HashSet};
use nsscache_common::Escaped;

use super::grant::{Account, Refusal, Request, grant};
use super::recognise::recognise;
use super::reservations::{Reserved, though_it_has_gone};
use super::table::{AccountTable, Holder, Leaver, Reservation, Restriction, RestrictionKind};
use crate::progress::{Progress, Summary};
use crate::resolve::rules::{DirectoryRules, directory_of};
use crate::source::directory::{Age, Bytes, Claim, label};

/// What differs between users and groups.
pub trait EntryChecks<T> {
    /// Says why the entry cannot be served. `is_holder` says that it has had this very name and id.
    fn check(&mut self, entry: &T, is_holder: bool) -> Result<(), String>;

    /// What the entry grants: keys, or members.
    fn grants(&self, entry: &T) -> HashSet<Bytes>;

    /// What the maps grant under this name.
    fn granted(&self, name: &[u8]) -> HashSet<Bytes>;
}

#[derive(Default)]
pub struct Assignment<T> {
    /// Sorted by name.
    pub accepted: Vec<T>,
    pub skipped: Vec<T>,
    /// The names that skipped holders keep.
    pub reserved: Vec<Bytes>,
    /// The name and the old id of each accepted entry that has changed only its id.
    pub renumbered: HashSet<(Bytes, Option<u32>)>,
    /// For the name of each accepted entry that has changed it, the old one.
    pub renamed: HashMap<Bytes, Bytes>,
}

impl<T: AsRef<Claim>> Assignment<T> {
    /// The position of the accepted entry with this name.
    pub fn position(&self, name: &[u8]) -> Option<usize> {
        self.accepted.binary_search_by(|entry| (*entry.as_ref().name).cmp(name)).ok()
    }
}

/// What becomes of one entry.
struct Decision<'a> {
    claim: &'a Claim,
    /// What the ledger has for this entry so far.
    holder: Option<&'a Holder>,
    fault: Option<String>,
}

impl<'a> Decision<'a> {
    fn request(&self) -> Request<'a> {
        let asked = self.fault.is_none().then(|| Account::of(self.claim));
        Request { current: self.holder.map(Holder::account), asked }
    }

    /// What the entry had, if it is to get another name or id.
    fn given_up(&self, since: u64) -> Option<Reservation> {
        let old = self
            .holder
            .filter(|it| self.fault.is_none() && it.account() != Account::of(self.claim))?;
        let holder = Holder {
            lasting_id: self.claim.lasting_id,
            origin: self.claim.origin.clone(),
            ..old.clone()
        };
        Some(Reservation { holder, since, has_left: false })
    }

    /// A new entry at her DN with another id is somebody else, though it has her name.
    fn keeps_its_name(&self) -> bool {
        self.holder.is_some_and(|Holder { name, id, lasting_id, .. }| {
            *name == self.claim.name
                && (*lasting_id == self.claim.lasting_id || *id == self.claim.valid_id())
        })
    }
}

impl AccountTable {
    /// Also gives the table as it is afterwards.
    pub(crate) fn assign<T: AsRef<Claim> + AsMut<Claim> + Default>(
        &self,
        mut entries: Vec<T>,
        checks: &mut dyn EntryChecks<T>,
        (rules, now, is_forced): (&[DirectoryRules<'_>], u64, bool),
        progress: &dyn Progress,
    ) -> (Assignment<T>, Self) {
        self.sort_by_precedence(&mut entries);
        let holders = self.find_holders(&mut entries, checks);
        let mut decisions = check(&entries, holders, checks);
        let left = self.unclaimed(&decisions, now);
        self.refuse_reserved(&mut decisions, &left, (rules, now, is_forced));
        self.refuse_duplicates(&mut decisions);
        let mut next = self.after(&decisions);
        next.reservations = self.reservations_after(&decisions, left, now);
        next.tidy_reservations();
        next.tidy_reloading(now);
        self.warn(&decisions, &next, progress);

        let mut assignment = Assignment::default();
        for (decision, holder) in decisions.iter().filter_map(|it| Some((it, it.holder?))) {
            if decision.fault.is_some() {
                assignment.reserved.push(holder.name.clone());
            } else if decision.keeps_its_name() && holder.id != decision.claim.valid_id() {
                assignment.renumbered.insert((holder.name.clone(), holder.id));
            } else if holder.name != decision.claim.name {
                assignment.renamed.insert(decision.claim.name.clone(), holder.name.clone());
            }
        }
        let mut is_skipped =
            Vec::from_iter(decisions.iter().map(|it| it.fault.is_some())).into_iter();
        let skipped = entries.extract_if(.., |_| is_skipped.next() == Some(true)).collect();
        entries.sort_unstable_by(|a, b| a.as_ref().name.cmp(&b.as_ref().name));
        next.tidy_leavers();
        (Assignment { accepted: entries, skipped, ..assignment }, next)
    }

    /// An entry that has been waiting for a name comes after a new one. Where there are no lasting
    /// ids, a renamed entry counts as new, and must not lose its account to one that waits.
    fn sort_by_precedence<T: AsRef<Claim>>(&self, entries: &mut Vec<T>) {
        fn order<'a>(claim: &'a Claim, waiting: &HashSet<&[u8]>) -> impl Ord + use<'a> {
            (waiting.contains(&*claim.origin), &claim.name, claim.id, &claim.origin)
        }
        let waiting = self.skipped_origins();
        entries
            .sort_unstable_by(|a, b| order(a.as_ref(), &waiting).cmp(&order(b.as_ref(), &waiting)));
        // Paging can repeat an entry.
        let is_held = |it: &T| it.as_ref().age == Age::Absent;
        entries.dedup_by(|a, b| a.as_ref().origin == b.as_ref().origin && is_held(a) == is_held(b));
    }

    /// An entry that has several names gets the one that it holds.
    fn find_holders<T: AsRef<Claim> + AsMut<Claim>>(
        &self,
        entries: &mut [T],
        checks: &dyn EntryChecks<T>,
    ) -> Vec<Option<&Holder>> {
        // A copy that is made to get in has to grant something that the maps do not. One that
        // grants nothing resembles only an account that had nothing.
        let likeness = |at: usize, holder: &Holder| {
            let (grants, granted) = (checks.grants(&entries[at]), checks.granted(&holder.name));
            let shared = grants.intersection(&granted).count();
            let is_alike = shared == grants.len() && (shared > 0 || granted.is_empty());
            (Reverse(entries[at].as_ref().rank), is_alike, shared)
        };
        let claims: Vec<_> = entries.iter().map(T::as_ref).collect();
        let positions = recognise(self, &claims, likeness);
        let holders: Vec<_> = positions.iter().map(|&at| Some(&self.holders[at?])).collect();
        for ((claim, holder), at) in entries.iter_mut().map(T::as_mut).zip(&holders).zip(positions)
        {
            claim.holder = at.and_then(|at| at.try_into().ok());
            if let Some(Holder { name, .. }) = holder
                && claim.other_names.iter().any(|other| *other == **name)
            {
                claim.name = name.clone();
            }
        }
        holders
    }

    /// The holders whom no entry is.
    fn unclaimed(&self, decisions: &[Decision<'_>], since: u64) -> Vec<Reservation> {
        let mut is_claimed = vec![false; self.holders.len()];
        decisions
            .iter()
            .filter_map(|it| it.claim.holder)
            .for_each(|at| is_claimed[at as usize] = true);
        let left = self.holders.iter().zip(is_claimed).filter(|(_, is_claimed)| !is_claimed);
        left.map(|(holder, _)| Reservation { holder: holder.clone(), since, has_left: true })
            .collect()
    }

    fn refuse_reserved(
        &self,
        decisions: &mut [Decision<'_>],
        left: &[Reservation],
        (rules, now, is_forced): (&[DirectoryRules<'_>], u64, bool),
    ) {
        let vacated = Vec::from_iter(decisions.iter().filter_map(|it| it.given_up(now)));
        let reserved = Reserved::new(self.reservations.iter().chain(left), &vacated);
        let movers = decisions.iter().filter(|it| it.given_up(now).is_some()).map(|it| it.claim);
        let asked_by = HashMap::from_iter(movers.map(|it| (&*it.origin, Account::of(it))));
        let waiting = self.skipped_origins();
        for Decision { claim, holder, fault } in
            decisions.iter_mut().filter(|it| it.fault.is_none())
        {
            let may_take = |directory: &[u8]| {
                rules[usize::from(claim.rank)].is_told_to_take_ids_of(rules, directory)
            };
            // Two holders may swap, and a forced run may move many along. One that lies in wait gets nothing.
            let may_follow = |giver: &Holder| {
                let is_swap = |(own, asked): (&Holder, &Account<'_>)| {
                    *own.name == *asked.name || own.id == asked.id
                };
                holder.zip(asked_by.get(&*giver.origin)).is_some_and(is_swap)
                    || (holder.is_some() && is_forced && !waiting.contains(&*claim.origin))
            };
            *fault = reserved.fault(self, claim, *holder, &may_take, &may_follow);
        }
    }

    /// A leaver who is back under another name keeps her old one, but is shut out no longer.
    fn reservations_after(
        &self,
        decisions: &[Decision<'_>],
        left: Vec<Reservation>,
        now: u64,
    ) -> Vec<Reservation> {
        let served =
            decisions.iter().filter(|it| it.fault.is_none() && !self.reservations.is_empty());
        let present = HashSet::from_iter(served.filter_map(|it| it.claim.lasting_id));
        // A reload gives a holder a new lasting id, and what she had before stays hers.
        let reloaded =
            decisions.iter().filter_map(|it| it.holder?.lasting_id.zip(it.claim.lasting_id));
        let reloaded = HashMap::from_iter(reloaded.filter(|(old, new)| old != new));
        let kept = self.reservations.iter().cloned().map(|mut it| {
            let lasting_id = it.holder.lasting_id.map(|id| *reloaded.get(&id).unwrap_or(&id));
            it.has_left &= lasting_id.is_none_or(|id| !present.contains(&id));
            it.holder.lasting_id = lasting_id;
            it
        });
        kept.chain(left).chain(decisions.iter().filter_map(|it| it.given_up(now))).collect()
    }

    fn refuse_duplicates(&self, decisions: &mut [Decision<'_>]) {
        let refusals = grant(&Vec::from_iter(decisions.iter().map(Decision::request)));
        for (at, refusal) in refusals.iter().enumerate() {
            let Some(Refusal { is_for_name, winner }) = *refusal else { continue };
            let Decision { claim, holder, fault } = &decisions[winner];
            let is_served = fault.is_none() && refusals[winner].is_none();
            let name = holder.filter(|_| !is_served).map_or(&claim.name, |it| &it.name);
            let shared = if is_for_name { "name" } else { self.id_word() };
            let advice = (claim.age == Age::Absent).then(|| though_it_has_gone(name));
            let winner = label(self.kind, name, &claim.origin);
            decisions[at].fault =
                Some(format!("duplicate {shared}; {winner} wins{}", advice.unwrap_or_default()));
        }
    }

    /// The table as it is once the claims without a fault are granted.
    fn after(&self, decisions: &[Decision<'_>]) -> Self {
        let (mut holders, mut restrictions) = (Vec::with_capacity(decisions.len()), Vec::new());
        for decision @ Decision { claim, holder, fault } in decisions {
            let Request { current, asked } = decision.request();
            holders.extend(asked.or(current).map(|Account { name, id }| Holder {
                name: name.into(),
                id,
                lasting_id: claim.lasting_id.or(holder.and_then(|it| it.lasting_id)),
                origin: claim.origin.clone(),
            }));
            let skipped = |why: &String| Restriction::new(RestrictionKind::Skipped, claim, why);
            restrictions.extend(fault.as_ref().map(skipped));
        }
        holders.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        restrictions.sort_unstable_by(|a, b| (&a.name, &a.origin).cmp(&(&b.name, &b.origin)));
        let stays = |old: &&Holder| {
            let found = holders.binary_search_by(|new| new.name.cmp(&old.name));
            found.is_ok_and(|at| holders[at].id == old.id)
        };
        let left = self.holders.iter().filter(|old| !stays(old)).map(|old| Leaver {
            id: old.id,
            directory: directory_of(&old.origin).into(),
            ..Leaver::only_listed(&old.name)
        });
        let leavers = self.leavers.iter().cloned().chain(left).collect();
        let (reloading, homes) = (self.reloading.clone(), self.homes.clone());
        Self {
            kind: self.kind,
            holders,
            leavers,
            restrictions,
            reloading,
            homes,
            reservations: Vec::new(),
        }
    }

    fn warn(&self, decisions: &[Decision<'_>], next: &Self, progress: &dyn Progress) {
        next.handovers(decisions).report(progress);
        self.heirs(decisions).report(progress);
        next.names_alike().report(progress);
        for Restriction { name, origin, why, .. } in &next.restrictions {
            progress.warn(&format!("skipped {}: {why}", label(self.kind, name, origin)));
        }
    }

    /// The entries that get a name or an id which one of this table's leavers had.
    fn handovers(&self, decisions: &[Decision<'_>]) -> Summary {
        let leavers = || self.leavers.iter();
        let by_id: HashMap<_, _> = leavers().filter_map(|it| Some((it.id?, &*it.name))).collect();
        let by_name: HashMap<_, _> =
            leavers().map(|it| (it.name.to_ascii_lowercase(), it.id)).collect();
        let (mut summary, word) = (Summary::of(self.kind), self.id_word());
        for decision @ Decision { claim, holder, .. } in
            decisions.iter().filter(|it| it.fault.is_none())
        {
            let (Account { name, id }, label) = (Account::of(claim), || claim.label(self.kind));
            let keeps_its_id = holder.is_some_and(|it| {
                it.lasting_id == claim.lasting_id
                    && it.id == id
                    && (it.lasting_id.is_some() || it.origin == claim.origin)
            });
            if let Some((id, &leaver)) = id.and_then(|id| by_id.get_key_value(&id))
                && !keeps_its_id
                && leaver != name
            {
                let cause = "given an id that another had, so it now owns that one's files";
                summary.add(cause, || {
                    format!("{} has the {word} {id} of \"{}\"", label(), Escaped(leaver))
                });
            }
            let former_id = || by_name.get(&name.to_ascii_lowercase());
            if !decision.keeps_its_name() && former_id().is_some_and(|&former| former != id) {
                let cause =
                    "given a name that another id had, with all that is granted by that name";
                summary.add(cause, label);
            }
        }
        summary
    }

    /// The duplicates that take over an account. A faulty one counts too, since it is the holder now.
    fn heirs(&self, decisions: &[Decision<'_>]) -> Summary {
        let (was_skipped, mut summary) = (self.skipped_origins(), Summary::of(self.kind));
        for Decision { claim, holder, .. } in decisions {
            let was_another = |it: &Holder| !it.origin.is_empty() && it.origin != claim.origin;
            if was_skipped.contains(&*claim.origin) && holder.is_some_and(was_another) {
                let cause =
                    "a duplicate until now, and given the account since its holder has gone";
                summary.add(cause, || claim.label(self.kind));
            }
        }
        summary
    }

    /// Such names came in one run, or were in the maps before the ledger, so neither is the newcomer.
    fn names_alike(&self) -> Summary {
        let (mut folded, mut summary) = (HashSet::default(), Summary::of(self.kind));
        let has_capitals = |it: &&Holder| it.name.iter().any(u8::is_ascii_uppercase);
        for Holder { name, origin, .. } in self.holders.iter().filter(has_capitals) {
            let lower = name.to_ascii_lowercase();
            let is_taken = self.holders.binary_search_by(|it| (*it.name).cmp(&lower)).is_ok();
            if is_taken || !folded.insert(lower) {
                let cause = "named as another but for case, so sudo takes the two for one";
                summary.add(cause, || label(self.kind, name, origin));
            }
        }
        summary
    }
}

/// Finds the faults that each entry has by itself.
fn check<'a, T: AsRef<Claim>>(
    entries: &'a [T],
    holders: Vec<Option<&'a Holder>>,
    checks: &mut dyn EntryChecks<T>,
) -> Vec<Decision<'a>> {
    let decide = |(entry, holder): (&'a T, Option<&'a Holder>)| {
        let claim = entry.as_ref();
        let is_holder = holder.map(Holder::account) == Some(Account::of(claim));
        let known = claim.fault.as_deref().map(String::from);
        Decision { claim, holder, fault: known.or_else(|| checks.check(entry, is_holder).err()) }
    };
    entries.iter().zip(holders).map(decide).collect()
}
