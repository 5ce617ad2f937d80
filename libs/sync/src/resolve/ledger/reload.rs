//! Telling a directory that was loaded anew, so that its entries have new lasting ids, from single entries
//! that other people have made in the place of leavers.

use std::collections::BTreeMap;

use foldhash::HashSet;

use super::grant::Account;
use super::table::{AccountTable, Holder, Reloading};
use crate::resolve::rules::directory_of;
use crate::source::directory::Claim;

/// Those who left earlier do not count, or making enough of them again would pass for a reload.
const RECENT_SECONDS: u64 = 86_400;

/// A reload is over once no entry has come back for this long.
const PAUSE_SECONDS: u64 = 3600;

/// Fewer users, or groups, are no reload unless they are most of both together.
pub const MIN_SUCCESSORS: usize = 4;

/// Of one directory's entries with lasting ids: how many have successors, and how many there are.
type Tally = (usize, usize);

/// Says whether a reload is under way. A follower sees one bit by bit, so those who have just left count too.
pub fn detect_reload(mut tables: [(&mut AccountTable, Vec<&Claim>); 2], now: u64) -> bool {
    let tallies = tables.each_ref().map(|(table, claims)| table.tallies(claims, now));
    let is_most = |(successors, all): Tally| successors > all / 2;
    for (at, (table, _)) in tables.iter_mut().enumerate() {
        if table.reloading.until < now {
            table.reloading = Reloading::default();
        }
        for (directory, &(own, ref of_leavers)) in &tallies[at] {
            let other = tallies[1 - at].get(directory).map_or((0, 0), |it| it.0);
            // Groups are often loaded after the users, who come first in `tables`.
            let users = if at == 0 { own } else { other };
            let is_enough = |it: Tally| is_most(it) && it.0 >= MIN_SUCCESSORS;
            if is_most((own.0 + other.0, own.1 + other.1)) || is_enough(own) || is_enough(users) {
                let just_left = table
                    .reserved_leavers()
                    .filter(|it| now < it.since + PAUSE_SECONDS)
                    .map(|it| &it.holder);
                let its = table
                    .holders
                    .iter()
                    .chain(just_left)
                    .filter(|it| directory_of(&it.origin) == directory);
                let ids = Vec::from_iter(
                    its.filter_map(|it| it.lasting_id).chain(of_leavers.iter().copied()),
                );
                table.reloading.ids.extend(ids);
                table.reloading.until = now + PAUSE_SECONDS;
            }
        }
    }
    tables.iter().any(|(table, _)| !table.reloading.ids.is_empty())
}

impl AccountTable {
    /// Each directory's tally comes with the lasting ids of its leavers who have successors.
    fn tallies(&self, claims: &[&Claim], now: u64) -> BTreeMap<Vec<u8>, (Tally, Vec<u64>)> {
        let recent = self.reserved_leavers().filter(|it| now < it.since + RECENT_SECONDS);
        let known =
            self.holders.iter().map(|it| (it, false)).chain(recent.map(|it| (&it.holder, true)));
        let present = HashSet::from_iter(claims.iter().filter_map(|it| it.lasting_id));
        let is_missing = |it: &Holder| it.lasting_id.is_some_and(|id| !present.contains(&id));
        let accounts = std::cell::LazyCell::new(|| {
            HashSet::from_iter(
                claims.iter().filter(|it| it.lasting_id.is_some()).map(|it| Account::of(it)),
            )
        });
        let mut tallies = BTreeMap::<_, (Tally, Vec<_>)>::new();
        for (holder, has_left) in known.filter(|it| it.0.lasting_id.is_some()) {
            let ((successors, all), of_leavers) =
                tallies.entry(directory_of(&holder.origin)).or_default();
            let has_successor = is_missing(holder) && accounts.contains(&holder.account());
            (*successors, *all) = (*successors + usize::from(has_successor), *all + 1);
            of_leavers.extend(holder.lasting_id.filter(|_| has_successor && has_left));
        }
        tallies.into_iter().map(|(directory, it)| (directory.into(), it)).collect()
    }

    /// Forgets the entries that have come back.
    pub(super) fn tidy_reloading(&mut self, now: u64) {
        let before = self.reloading.ids.len();
        if before > 0 {
            let all = self.holders.iter().chain(self.reserved_leavers().map(|it| &it.holder));
            let known = HashSet::from_iter(all.filter_map(|it| it.lasting_id));
            self.reloading.ids.retain(|id| known.contains(id));
        }
        if self.reloading.ids.len() < before {
            self.reloading.until = now + PAUSE_SECONDS;
        }
    }
}
