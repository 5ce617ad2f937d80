//! Giving held users their last lines again, less what the directory says they have lost.

use std::cell::OnceCell;

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_generation::guard::Guard;
use nsscache_generation::keys;

use super::entries::{Entries, absent_claim, has_moved, hold_older, restore_claim};
use super::last::{LastUser, LastUsers};
use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::Holder;
use crate::resolve::merge::Merged;
use crate::resolve::rules::DirectoryRules;
use crate::source::directory::{Age, Directory, Keys, Origin, Shadow, User};
use crate::source::list::List;
use crate::source::reasons::NOT_ENABLED;

/// What the directory has for one user, besides her entry.
#[derive(Clone, Copy, Default)]
pub(super) struct Present<'a> {
    pub shadow: Option<&'a Shadow>,
    keys: Option<&'a Keys>,
    hosts: Option<&'a List>,
}

pub(super) struct HeldUsers<'a, 't> {
    pub inputs: &'a Inputs<'a>,
    pub merged: &'a Merged,
    pub last: &'a LastUsers<'a>,
    pub entries: Entries<'t, User>,
    pub present: OnceCell<HashMap<&'a [u8], Present<'a>>>,
    /// The users who are absent, and the records that take the place of the directory's.
    pub kept: Directory,
    pub aliases: Vec<(Vec<u8>, Origin)>,
    pub is_changed: bool,
}

impl<'a> HeldUsers<'a, '_> {
    pub fn hold(&mut self, own: &DirectoryRules<'_>, guard: &mut Guard) {
        let mut older = self.entries.refuse_returned(own);
        self.is_changed |= !older.is_empty();
        // A lock by a group or a role leaves the time of her own entry as it was.
        let is_behind = self.merged.reviews[usize::from(own.rank)].is_behind;
        let is_suspect = |&(holder, at): &(&Holder, usize)| match self.entries.all[at].claim.age {
            Age::Older | Age::Unproven => true,
            Age::Unchanged | Age::Unknown => {
                is_behind && self.last.why_disabled(&holder.name).is_some()
            }
            Age::Changed | Age::Absent | Age::Replaced => false,
        };
        let present = self.entries.of(own).filter_map(|(_, holder, at)| Some((holder, at?)));
        let suspects = present.filter(is_suspect);
        for (holder, at) in Vec::from_iter(suspects) {
            let last = self.last.user(&holder.name);
            if self.gives_back(holder, at, &last) {
                older.push(holder.name.to_vec());
                self.restore_all(holder, at, last, true);
            }
        }
        let lacking = self.entries.lacking(self.merged, own, Map::Passwd);
        older.extend(lacking.iter().map(|&it| self.entries.holders[it].0.name.to_vec()));
        let is_unread = self.merged.has_failed(own.rank, Map::Passwd);
        hold_older(
            guard,
            own.key(),
            Map::Passwd,
            older.iter().filter(|_| !is_unread).map(Vec::as_slice),
        );
        self.restore_absent(own, lacking);
        self.entries.settle(older);

        let is_moved = |holder: &Holder, user: &User| self.is_moved(holder, user);
        let held =
            self.entries.judge(guard, (self.inputs, self.merged, own), Map::Passwd, is_moved, None);
        self.restore_absent(own, held.absent);
        for number in held.faulty {
            let (holder, _, Some(at)) = self.entries.holders[number] else { continue };
            self.restore_all(holder, at, self.last.user(&holder.name), false);
        }
        for number in held.moved {
            let (holder, _, Some(at)) = self.entries.holders[number] else { continue };
            self.restore_identity(holder, at, &self.last.user(&holder.name));
        }
        self.restore_failed_maps(own);
    }

    pub fn present(&self, origin: &[u8]) -> Present<'a> {
        let Directory { shadows, keys, hosts, .. } = &self.merged.entries;
        let all = self.present.get_or_init(|| {
            let mut all = HashMap::<_, Present<'_>>::default();
            shadows.iter().for_each(|it| all.entry(&*it.origin).or_default().shadow = Some(it));
            keys.iter().for_each(|it| all.entry(&*it.origin).or_default().keys = Some(it));
            hosts.iter().for_each(|it| all.entry(&*it.0).or_default().hosts = Some(&it.1));
            all
        });
        all.get(origin).copied().unwrap_or_default()
    }

    fn is_moved(&self, holder: &Holder, user: &User) -> bool {
        let Some(last) = self.last.passwd(&holder.name) else {
            return has_moved(holder, holder.id, &user.claim);
        };
        let has_its_home = if user.is_home_a_pattern {
            user.home() == last.home
        } else {
            *user.home == *last.home
        };
        has_moved(holder, Some(last.uid), &user.claim)
            || (user.claim.valid_id().is_some()
                && (user.gid.is_some_and(|gid| gid != i64::from(last.gid)) || !has_its_home))
    }

    /// Whether the entry has anything that could let her in where her last lines do not.
    fn gives_back(&self, holder: &Holder, at: usize, last: &LastUser) -> bool {
        let user = &self.entries.all[at];
        let Present { shadow, keys, hosts } = self.present(&user.claim.origin);
        let has_new_key = keys
            .into_iter()
            .flat_map(Keys::lines)
            .any(|key| last.keys.iter().all(|old| old != key) && keys::check(key).is_ok());
        let set = |hosts: Option<&List>| {
            HashSet::from_iter(
                hosts.into_iter().flat_map(List::iter).map(|it| it.trim_ascii().to_vec()),
            )
        };
        let hash =
            |it: Option<&Shadow>| it.and_then(|it| it.password.clone()).filter(|it| **it != *b"*");
        let expires = expiry(shadow).into_iter().chain(user.expires).min();
        self.is_moved(holder, user)
            || (self.last.has(&holder.name) && user.shell != last.user.shell)
            || (user.disabled.is_none()
                && (last.user.disabled.is_some()
                    || has_new_key
                    || set(hosts) != set(last.hosts.as_ref())
                    || hash(shadow).is_some_and(|it| Some(it) != hash(last.shadow.as_ref()))
                    || expiry(last.shadow.as_ref())
                        .is_some_and(|day| expires.is_none_or(|it| it > day))))
    }

    fn restore_identity(&mut self, holder: &Holder, at: usize, last: &LastUser) {
        let claim = &self.entries.all[at].claim;
        // It may be somebody else, at the same DN.
        if claim.lasting_id != holder.lasting_id && holder.lasting_id.is_some() {
            self.keep_only_old_keys(at, last);
        }
        let user = &mut self.entries.all[at];
        if user.claim.name != holder.name {
            self.aliases.push((user.claim.name.to_vec(), user.claim.origin.clone()));
        }
        restore_claim(&mut user.claim, holder, last.user.claim.valid_id().or(holder.id));
        (user.gid, user.home, user.is_home_a_pattern) =
            (last.user.gid, last.user.home.clone(), false);
        self.is_changed = true;
    }

    /// An entry that is only faulty may still say that her keys, password or hosts have changed.
    fn restore_all(&mut self, holder: &Holder, at: usize, last: LastUser, is_older: bool) {
        self.restore_identity(holder, at, &last);
        let origin = self.entries.all[at].claim.origin.clone();
        let shadow = self.present(&origin).shadow;
        if is_older {
            self.keep_only_old_keys(at, &last);
        }
        let user = &mut self.entries.all[at];
        (user.password, user.gecos, user.shell) =
            (last.user.password, last.user.gecos, last.user.shell);
        user.disabled = user.disabled.or(last.user.disabled);
        user.expires = user.expires.into_iter().chain(expiry(shadow).filter(|&day| day > 0)).min();
        if is_older || shadow.is_some_and(|it| it.numbers.is_none()) {
            self.restore_shadow(origin.clone(), last.shadow);
        }
        if is_older {
            self.kept.hosts.push((origin, last.hosts.unwrap_or_default()));
        }
    }

    fn keep_only_old_keys(&mut self, at: usize, last: &LastUser) {
        let origin = self.entries.all[at].claim.origin.clone();
        let keys = self.present(&origin).keys.into_iter().flat_map(Keys::lines);
        let values = keys.filter(|key| last.keys.iter().any(|old| old == *key)).collect();
        self.kept.keys.push(Keys { origin, values });
    }

    pub fn restore_shadow(&mut self, origin: Origin, last: Option<Shadow>) {
        let (password, numbers) =
            last.map_or((None, Some([None; 7])), |it| (it.password, it.numbers));
        self.kept.shadows.push(Shadow { origin, password, numbers });
        self.is_changed = true;
    }

    /// `numbers` are positions among the holders.
    fn restore_absent(&mut self, own: &DirectoryRules<'_>, numbers: Vec<usize>) {
        // An entry that waits for her name may be hers, loaded anew, and its lock must not wait.
        let waiting =
            self.entries.all[self.entries.accepted..].iter().filter(|it| it.claim.rank == own.rank);
        let locks = HashMap::from_iter(
            waiting.filter_map(|it| Some((it.claim.name.clone(), it.disabled?))),
        );
        let stated =
            self.merged.entries.locked_absentees.iter().take_while(|_| !numbers.is_empty());
        let stated = HashSet::from_iter(stated);
        for number in numbers {
            let holder = self.entries.holders[number].0;
            let LastUser { user, shadow, keys, hosts } = self.last.user(&holder.name);
            let claim = absent_claim(holder, user.claim.valid_id().or(holder.id), own);
            self.restore_shadow(claim.origin.clone(), shadow);
            self.kept.keys.push(Keys { origin: claim.origin.clone(), values: keys });
            self.kept.hosts.extend(hosts.map(|hosts| (claim.origin.clone(), hosts)));
            let disabled = user.disabled.or(locks.get(&holder.name).copied());
            let disabled = disabled.or(stated.contains(&holder.origin).then_some(NOT_ENABLED));
            self.kept.users.push(User { claim, disabled, ..user });
        }
    }

    /// A map that could not be read stays as it was for those who are still there.
    fn restore_failed_maps(&mut self, own: &DirectoryRules<'_>) {
        let failed =
            [Map::Shadow, Map::Sshkey, Map::Host].map(|map| self.merged.has_failed(own.rank, map));
        // Another source's own users can have locks too.
        let source = |map| own.config.settings(map).get("source");
        let lacks_locks = Map::ALL
            .into_iter()
            .any(|it| self.merged.has_failed(own.rank, it) && source(it) != source(Map::Passwd));
        let present = self.entries.of(own).filter_map(|(_, holder, at)| Some((holder, at?)));
        for (holder, at) in
            Vec::from_iter(present.filter(|_| failed.contains(&true) || lacks_locks))
        {
            let (last, claim) = (self.last.user(&holder.name), &self.entries.all[at].claim);
            let origin = claim.origin.clone();
            if claim.lasting_id != holder.lasting_id && claim.valid_id() != holder.id {
                continue;
            }
            self.is_changed = true;
            let disabled = &mut self.entries.all[at].disabled;
            *disabled = disabled.or(last.user.disabled.filter(|_| lacks_locks));
            if failed[0] {
                self.restore_shadow(origin.clone(), last.shadow);
            }
            self.kept
                .keys
                .extend(failed[1].then(|| Keys { origin: origin.clone(), values: last.keys }));
            self.kept.hosts.extend(last.hosts.filter(|_| failed[2]).map(|hosts| (origin, hosts)));
        }
    }
}

pub(super) fn expiry(shadow: Option<&Shadow>) -> Option<i32> {
    shadow?.numbers?[5]
}
