//! Which users and groups an excerpt needs.

use std::collections::BTreeSet;

use nsscache_common::Map;
use nsscache_common::access::names::ENTRY;
use nsscache_common::record::{Host, Record, lines};

use super::basis::{Basis, name_on};
use super::news::News;
use crate::progress::{DeferredWarnings, Progress};
use crate::render::entry_key;
use crate::resolve::ledger::{By, LedgerText};
use crate::source::directory::{Bytes, Directory, Group, Member, Origin};
use crate::source::mirrored::Mirrored;

#[derive(Default)]
pub struct Entries {
    /// The users' names in the maps, and their origins.
    pub names: BTreeSet<Bytes>,
    pub users: BTreeSet<Origin>,
    /// The groups that have changed or have one of those users, and all that hold these or are held by them.
    pub groups: BTreeSet<Origin>,
    /// What those groups go by in the names map.
    pub keys: BTreeSet<Bytes>,
    /// The keys whose lines may go from the names map, since a user whom they were for is no longer disabled.
    pub freed_keys: BTreeSet<Bytes>,
    /// Its groups name only these users and each other.
    pub directory: Directory,
}

impl Entries {
    /// `now` has the entries that are `edited`. It is `None` if a user among them or among their changed
    /// members is not served.
    pub fn touched(
        (copy, basis): (&dyn Mirrored, &Basis),
        (edited, now, news): (&BTreeSet<Origin>, &Directory, &News<'_>),
        progress: &dyn Progress,
    ) -> Option<Self> {
        let mut all = Self {
            groups: now.groups.iter().map(|it| it.claim.origin.clone()).collect(),
            ..Self::default()
        };
        // Groups that name such an entry mean the user while there is one, and else the group.
        news.users().all(|it| !all.groups.contains(&it.claim.origin)).then_some(())?;
        all.names.extend(news.newcomers.iter().map(|it| it.claim.name.clone()));
        all.users.extend(news.newcomers.iter().map(|it| it.claim.origin.clone()));
        let users =
            edited.difference(&all.groups).chain(now.users.iter().map(|it| &it.claim.origin));
        let users = Vec::from_iter(users.cloned());
        let users = users.iter().map(|it| Member::Entry(it));
        // With nobody else there, the guards would take a single change for one of all users.
        let is_a_bystander = |name: &&[u8]| {
            !basis.shut_out.contains(*name)
                && now.users.iter().chain(news.users()).all(|it| *it.claim.name != **name)
        };
        let bystander = lines(basis.text(Map::Passwd)).map(name_on).find(is_a_bystander)?;
        all.add_users(
            basis,
            users.chain(news.members.iter().copied()).chain([Member::Name(bystander)]),
        )?;

        let open = copy.entries_at(&all.users, &DeferredWarnings::default()).users;
        let is_disabled =
            |name: &[u8]| open.iter().any(|it| *it.claim.name == *name && it.disabled.is_some());
        let freed =
            all.names.iter().filter(|it| basis.shut_out.contains(&***it) && !is_disabled(it));
        all.freed_keys = freed
            .flat_map(|it| entry_keys_on(basis.line(Map::Names, it)))
            .map(Bytes::from)
            .collect();
        let heirs = Vec::from_iter(all.freed_keys.iter().filter_map(|key| {
            all.others_with(basis, key).find(|name| {
                basis.shut_out.contains(*name) && !basis.line(Map::Passwd, name).is_empty()
            })
        }));
        all.add_users(basis, heirs.into_iter().map(Member::Name))?;

        all.add_groups(copy, basis, news);
        let mut directory =
            copy.entries_at(&all.users.union(&all.groups).cloned().collect(), progress);
        directory.users.iter().all(|it| all.users.contains(&it.claim.origin)).then_some(())?;
        directory.groups.retain(|it| all.groups.contains(&it.claim.origin));
        directory.groups.iter_mut().for_each(|group| all.narrow(group));
        all.keys =
            directory.groups.iter().map(|it| entry_key(it.claim.entry_id()).into()).collect();
        all.freed_keys.is_subset(&all.keys).then_some(Self { directory, ..all })
    }

    /// The users outside the excerpt whose lines in the names map have this key.
    pub fn others_with<'b>(&self, basis: &'b Basis, key: &[u8]) -> impl Iterator<Item = &'b [u8]> {
        let with_it =
            lines(basis.text(Map::Names)).filter(move |it| entry_keys_on(it).any(|it| it == key));
        with_it.map(name_on).filter(|name| !self.names.contains(*name))
    }

    fn has_user(&self, member: Member<'_>) -> bool {
        match member {
            Member::Name(name) => self.names.contains(name),
            Member::Entry(origin) => self.users.contains(origin),
            Member::Group(_) | Member::Unmatched(_) => false,
        }
    }

    fn add_users<'m>(
        &mut self,
        basis: &Basis,
        wanted: impl Iterator<Item = Member<'m>>,
    ) -> Option<()> {
        let wanted = Vec::from_iter(wanted.filter(|it| !self.has_user(*it)));
        let by = |it: &Member<'m>| {
            (if matches!(it, Member::Name(_)) { By::Name } else { By::Origin }, it.value())
        };
        for (name, origin) in
            LedgerText(&basis.ledger).holders("user", &Vec::from_iter(wanted.iter().map(by)))
        {
            (!basis.line(Map::Passwd, &name).is_empty()).then_some(())?;
            self.names.insert(name);
            self.users.insert(origin);
        }
        wanted.into_iter().all(|it| self.has_user(it)).then_some(())
    }

    fn add_groups(&mut self, copy: &dyn Mirrored, basis: &Basis, news: &News<'_>) {
        let quiet = &DeferredWarnings::default();
        let present = copy.entries_at(&self.users, quiet).users;
        let users = present.iter().chain(news.leavers.iter().copied());
        let gids = Vec::from_iter(users.clone().filter_map(|it| Some(it.gid?.to_string())));
        let gids = Vec::from_iter(gids.iter().map(|it| (By::Id, it.as_bytes())));
        let by_gid = LedgerText(&basis.ledger).holders("group", &gids).into_iter().map(|it| it.1);
        let named = self
            .names
            .iter()
            .chain(users.filter_map(|it| it.primary_group.as_ref()))
            .map(|it| &**it);
        let direct =
            copy.groups_naming(&Vec::from_iter(named.chain(self.users.iter().map(|it| &**it))));
        self.groups.extend(direct.into_iter().chain(by_gid));
        close(&mut self.groups, |new| {
            copy.groups_naming(&Vec::from_iter(new.iter().map(|it| &**it)))
        });
        // A fault in an inner group shows in the names map for each member of the outer.
        close(&mut self.groups, |new| inner_groups(copy, &copy.entries_at(new, quiet).groups));
    }

    fn narrow(&self, group: &mut Group) {
        group.unread.clear();
        group.members = group.members.rewritten(|member, kept| {
            let is_a_group =
                matches!(member, Member::Entry(it) | Member::Group(it) if self.groups.contains(it));
            if is_a_group || self.has_user(member) {
                kept.push(member);
            }
        });
    }
}

pub fn entry_keys_on(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    Host::parse(line).into_iter().flat_map(|it| it.hosts).filter(|word| word.starts_with(ENTRY))
}

/// Adds what `next` gives for those that are new, until it gives no more.
fn close(all: &mut BTreeSet<Origin>, next: impl Fn(&BTreeSet<Origin>) -> Vec<Origin>) {
    let mut new = all.clone();
    while !new.is_empty() {
        new = next(&new).into_iter().filter(|it| all.insert(it.clone())).collect();
    }
}

fn inner_groups(copy: &dyn Mirrored, groups: &[Group]) -> Vec<Origin> {
    let members = groups.iter().flat_map(|it| it.members.iter());
    let entries = members.filter(|it| matches!(it, Member::Entry(_) | Member::Group(_)));
    entries.map(Member::value).filter(|it| copy.has_group(it)).map(Origin::from).collect()
}
