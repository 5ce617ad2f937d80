//! The names and ids that stay with an entry after it has left or given them up, until they are released.

use foldhash::HashMap;
use nsscache_common::Escaped;

use super::grant::{Account, Key};
use super::table::{AccountTable, Holder, Reservation};
use crate::resolve::rules::directory_of;
use crate::source::directory::Claim;

/// The reservations by their names and ids, each with whether it is given up only in this run.
pub(super) struct Reserved<'a>(HashMap<Key<'a>, Vec<(&'a Reservation, bool)>>);

pub(crate) fn release_advice(name: &[u8]) -> String {
    format!("`nsscachectl release {}` allows that", Escaped(name))
}

/// Ends the refusal of an entry that asks for the name or id of a holder whom a guard holds.
pub(super) fn though_it_has_gone(name: &[u8]) -> String {
    format!(", though it has gone; {}", release_advice(name))
}

impl<'a> Reserved<'a> {
    pub fn new(all: impl Iterator<Item = &'a Reservation>, vacated: &'a [Reservation]) -> Self {
        let mut by_key = HashMap::<_, Vec<_>>::default();
        for found in all.map(|it| (it, false)).chain(vacated.iter().map(|it| (it, true))) {
            found
                .0
                .holder
                .account()
                .keys()
                .for_each(|key| by_key.entry(key).or_default().push(found));
        }
        Self(by_key)
    }

    /// Why the entry cannot have a name or id that is new to it. `may_follow` says whether it may have
    /// what this holder is just giving up.
    pub fn fault(
        &self,
        table: &AccountTable,
        claim: &Claim,
        holder: Option<&Holder>,
        may_take: &dyn Fn(&[u8]) -> bool,
        may_follow: &dyn Fn(&Holder) -> bool,
    ) -> Option<String> {
        let asked = Some(Account::of(claim))
            .filter(|&it| !self.0.is_empty() && holder.map(Holder::account) != Some(it))?;
        let is_new =
            |key: &Key<'_>| holder.is_none_or(|it| it.account().keys().all(|own| own != *key));
        asked.keys().filter(is_new).find_map(|key| {
            let stops = |&&(it, is_vacated): &&(&Reservation, bool)| {
                !(table.is_hers(it, claim, holder)
                    || may_take(directory_of(&it.holder.origin))
                    || (is_vacated && may_follow(&it.holder)))
            };
            let (Reservation { holder: Holder { name, .. }, has_left, .. }, _) =
                self.0.get(&key)?.iter().find(stops)?;
            // One that is in use is refused as a duplicate, which no release would change.
            let has_it = |it: &Holder| it.account().keys().any(|own| own == key);
            let is_given_up_now = self.0.get(&key)?.iter().any(|it| it.1 || it.0.has_left);
            if !is_given_up_now && table.holders.iter().any(has_it) {
                return None;
            }
            let (word, state) =
                (table.word_for(&key), if *has_left { "has left" } else { "has given it up" });
            Some(format!(
                "its {word} is that of another entry, \"{}\", which {state}; {}",
                Escaped(name),
                release_advice(name)
            ))
        })
    }
}

impl AccountTable {
    /// `holder` is what the entry has now, if anything.
    pub(super) fn is_hers(
        &self,
        reservation: &Reservation,
        claim: &Claim,
        holder: Option<&Holder>,
    ) -> bool {
        let Reservation { holder: old, has_left, .. } = reservation;
        let (is_same, is_at_its_place) =
            (old.account() == Account::of(claim), old.origin == claim.origin);
        match old.lasting_id.zip(claim.lasting_id) {
            Some((old, new)) if !has_left => {
                old == new || holder.is_some_and(|it| it.lasting_id == Some(old))
            }
            Some((old, new)) => {
                old == new || (self.reloading.ids.contains(&old) && (is_same || is_at_its_place))
            }
            None if *has_left => {
                is_same
                    && (old.origin.is_empty()
                        || directory_of(&old.origin) == directory_of(&claim.origin))
            }
            None => {
                holder.is_some_and(|it| is_at_its_place || it.name == old.name || it.id == old.id)
            }
        }
    }
}
