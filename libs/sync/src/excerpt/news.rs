//! What has become of the entries that a follower has seen change, and whether that concerns others.

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::{Passwd, Record, lines};
use nsscache_generation::identity::owners;

use super::basis::Basis;
use crate::progress::DeferredWarnings;
use crate::render::has_name;
use crate::resolve::ledger::LedgerText;
use crate::resolve::overlaps_any;
use crate::source::directory::{Claim, Directory, Group, Member, User};
use crate::source::mirrored::Mirrored;

pub struct News<'a> {
    pub newcomers: Vec<&'a User>,
    pub leavers: Vec<&'a User>,
    pub new_groups: Vec<&'a Group>,
    /// Those who have joined a group, or left one.
    pub members: Vec<Member<'a>>,
}

impl<'a> News<'a> {
    /// It is `None` if a group has gone, or an entry asks for something else of what only one may have.
    pub fn between(before: &'a Directory, now: &'a Directory) -> Option<Self> {
        let (newcomers, leavers, new_groups, members) = Default::default();
        let mut news = Self { newcomers, leavers, new_groups, members };
        for pair in pairs(&before.users, &now.users) {
            match pair {
                [Some(old), Some(new)] => is_same_user(old, new).then_some(())?,
                [old, new] => _ = (news.leavers.extend(old), news.newcomers.extend(new)),
            }
        }
        for [old, new] in pairs(&before.groups, &now.groups) {
            let new = new?;
            old.is_none_or(|old| is_same(&old.claim, &new.claim) && old.sid == new.sid)
                .then_some(())?;
            news.new_groups.extend(old.is_none().then_some(new));
            let [old, new] = [old, Some(new)]
                .map(|it| HashSet::from_iter(it.into_iter().flat_map(|it| it.members.iter())));
            news.members.extend(old.symmetric_difference(&new));
        }
        Some(news)
    }

    /// The newcomers and the leavers.
    pub fn users(&self) -> impl Iterator<Item = &'a User> + Clone {
        self.newcomers.iter().chain(&self.leavers).copied()
    }

    /// Whether another entry, present or past, has a stake in what these bring or leave behind. Without
    /// lasting ids, any other could be one of them.
    pub fn concerns_others(&self, copy: &dyn Mirrored, basis: &Basis) -> bool {
        let ledger = LedgerText(&basis.ledger);
        let users = Vec::from_iter(self.users().map(|it| &it.claim));
        let groups = Vec::from_iter(self.new_groups.iter().map(|it| &it.claim));
        // Users may be in it by their own entries, and a denial may mean an earlier group of its name.
        let has_more = |Group { claim, sid, .. }: &&Group| {
            sid.is_some()
                || !claim.other_names.is_empty()
                || has_name(basis.text(Map::Names), &claim.name)
        };
        users.iter().chain(&groups).any(|it| it.lasting_id.is_none())
            || self.new_groups.iter().any(has_more)
            || ledger.knows_more_of("user", &users)
            || ledger.knows_more_of("group", &groups)
            || self.shares_a_home(copy, basis)
            || self.shares_an_identity(basis)
    }

    /// An entry that is skipped has a claim to its home too.
    fn shares_a_home(&self, copy: &dyn Mirrored, basis: &Basis) -> bool {
        if self.newcomers.is_empty() {
            return false;
        }
        let ledger = LedgerText(&basis.ledger);
        let present = lines(basis.text(Map::Passwd))
            .filter_map(|it| Some(Passwd::parse(it).ok()?.home.into()));
        let skipped = copy.entries_at(&ledger.skipped_users(), &DeferredWarnings::default()).users;
        let others = present.chain(ledger.former_homes()).chain(skipped.iter().map(|it| it.home()));
        overlaps_any(self.newcomers.iter().map(|it| it.home()), others)
    }

    /// A leaver keeps only the values that are hers alone.
    fn shares_an_identity(&self, basis: &Basis) -> bool {
        let is_anothers = |user: &User, key: &[u8], may_own: bool| {
            owners(basis.line(Map::Identity, key))
                .any(|(_, owner)| !may_own || *owner != *user.claim.name)
        };
        self.newcomers
            .iter()
            .any(|user| user.identities.iter().any(|key| is_anothers(user, key, false)))
            || self
                .leavers
                .iter()
                .any(|user| user.identities.iter().any(|key| is_anothers(user, key, true)))
    }
}

/// Each entry as it was, and as it is.
fn pairs<'a, T: AsRef<Claim>>(before: &'a [T], now: &'a [T]) -> Vec<[Option<&'a T>; 2]> {
    let mut pairs = HashMap::<_, [_; 2]>::default();
    for (side, entries) in [before, now].into_iter().enumerate() {
        entries
            .iter()
            .for_each(|it| pairs.entry(&it.as_ref().origin).or_default()[side] = Some(it));
    }
    pairs.into_values().collect()
}

fn is_same_user(a: &User, b: &User) -> bool {
    is_same(&a.claim, &b.claim)
        && (a.gid, &a.home, &a.identities) == (b.gid, &b.home, &b.identities)
        && a.primary_group == b.primary_group
}

fn is_same(a: &Claim, b: &Claim) -> bool {
    (&a.name, &a.other_names, a.id, a.lasting_id) == (&b.name, &b.other_names, b.id, b.lasting_id)
}
