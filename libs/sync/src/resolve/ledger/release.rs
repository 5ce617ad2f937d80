//! `nsscachectl release`. It is a line in the ledger, since an older copy would bring back one that was
//! merely deleted.

use anyhow::{Result, ensure};
use foldhash::HashSet;
use nsscache_common::Escaped;

use super::Ledger;
use super::reservations::{release_advice, though_it_has_gone};
use super::table::{AccountTable, Holder, Release, Restriction, RestrictionKind};
use crate::source::directory::{Bytes, digest};

/// By then every copy of the ledger has been written again.
const KEPT_SECONDS: u64 = 30 * 86_400;

impl Ledger {
    /// Gives the ledger's text with these names released. `further` says whether a name is kept elsewhere.
    pub fn with_released(
        text: &[u8],
        names: &[&[u8]],
        now: u64,
        further: &dyn Fn(&[u8]) -> bool,
    ) -> Result<Vec<u8>> {
        let mut ledger = Self::parse(text)?;
        for name in names {
            let is_kept =
                [&ledger.users, &ledger.groups].iter().any(|it| it.keeps(name)) || further(name);
            ensure!(is_kept, "nothing is kept under the name {}", Escaped(name));
            ledger.releases.push(Release { name: (*name).into(), at: now, is_new: true });
        }
        Ok(ledger.next_text(None, now))
    }

    /// Frees what has been released. `names` are released by this run. An id that `is_assigned` stays its entry's.
    pub(crate) fn act_on_releases(
        &mut self,
        names: &[Vec<u8>],
        now: u64,
        is_assigned: &dyn Fn(u32) -> bool,
    ) {
        self.releases.extend(names.iter().map(|name| Release {
            name: name[..].into(),
            at: now,
            is_new: true,
        }));
        self.releases.retain(|it| it.is_new || now < it.at + KEPT_SECONDS);
        let new =
            HashSet::from_iter(self.releases.iter().filter(|it| it.is_new).map(|it| &it.name));
        let accounts =
            self.users.accounts().chain(self.groups.accounts()).take_while(|_| !new.is_empty());
        for Holder { id, lasting_id, origin, .. } in accounts.filter(|it| new.contains(&it.name)) {
            if let Some(id) = id.filter(|&it| is_assigned(it)) {
                self.retired.entry(id).or_insert(lasting_id.unwrap_or_else(|| digest(origin)));
            }
        }
        for release in &mut self.releases {
            [&mut self.users, &mut self.groups].into_iter().for_each(|table| table.free(release));
            self.just_released
                .extend(std::mem::take(&mut release.is_new).then(|| release.name.clone()));
        }
    }
}

impl AccountTable {
    fn keeps(&self, name: &[u8]) -> bool {
        self.reservations.iter().any(|it| *it.holder.name == *name)
            || self.homes.iter().any(|it| *it.name == *name)
            || self.has_successor(name)
    }

    /// Whether another entry waits for a name whose holder is kept though it has gone.
    fn has_successor(&self, name: &[u8]) -> bool {
        let waits = |it: &Restriction| match it.kind {
            RestrictionKind::Replacing => it.why.ends_with(&release_advice(name)),
            RestrictionKind::Skipped => it.why.ends_with(&though_it_has_gone(name)),
            RestrictionKind::Disabled => false,
        };
        self.restrictions.iter().any(waits)
    }

    fn free(&mut self, &Release { ref name, at, is_new }: &Release) {
        if is_new && self.has_successor(name) {
            self.holders.retain(|it| it.name != *name);
        }
        let is_released = |found: &Bytes, since: u64| found == name && (is_new || since < at);
        self.reservations.retain(|it| !is_released(&it.holder.name, it.since));
        self.homes.retain(|it| !is_released(&it.name, it.since));
        self.leavers.iter_mut().filter(|it| is_new && it.name == *name).for_each(|it| it.id = None);
    }
}
