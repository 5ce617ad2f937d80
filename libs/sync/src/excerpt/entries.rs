//! Which users and groups an excerpt needs.

use std::collections::BTreeSet;

use foldhash::{HashMap, HashSet};

use crate::progress::{DeferredWarnings, Progress};
use crate::resolve::ledger::users_in;
use crate::source::directory::{Bytes, Claim, Directory, Group, Member, Origin, User};
use crate::source::mirrored::{Edited, Mirrored};

pub struct Entries {
    /// The users who have changed, joined a group or left one: their names in the ledger, and their origins.
    pub names: BTreeSet<Bytes>,
    pub users: BTreeSet<Origin>,
    /// The groups that have changed or have one of those users, and all that hold these or are held by them.
    pub groups: BTreeSet<Origin>,
    /// Its groups name only these users and each other.
    pub directory: Directory,
}

impl Entries {
    /// It is `None` if a change could matter to other entries than these.
    pub fn touched(copy: &dyn Mirrored, ledger: &[u8], progress: &dyn Progress) -> Option<Self> {
        let (Edited { origins, before }, quiet) = (copy.edited()?, &DeferredWarnings::default());
        let now = copy.entries_at(&origins, quiet);
        let users = pairs(&before.users, &now.users)?;
        let groups = pairs(&before.groups, &now.groups)?;
        let is_same_group = |[a, b]: &[&Group; 2]| is_same(&a.claim, &b.claim) && a.sid == b.sid;
        (users.iter().all(is_same_user) && groups.iter().all(is_same_group)).then_some(())?;

        let edited_groups =
            BTreeSet::from_iter(now.groups.iter().map(|it| it.claim.origin.clone()));
        let edited_users =
            origins.difference(&edited_groups).chain(now.users.iter().map(|it| &it.claim.origin));
        let wanted =
            groups.iter().flat_map(changed_members).chain(edited_users.map(|it| Member::Entry(it)));
        let (names, users) = holders(ledger, &Vec::from_iter(wanted))?;

        let primary =
            copy.entries_at(&users, quiet).users.into_iter().filter_map(|it| it.primary_group);
        let primary = Vec::from_iter(primary);
        let named =
            names.iter().chain(&primary).map(|it| &**it).chain(users.iter().map(|it| &**it));
        let direct = copy.groups_naming(&Vec::from_iter(named)).into_iter().chain(edited_groups);
        let upper = closure(direct.collect(), |new| {
            copy.groups_naming(&Vec::from_iter(new.iter().map(|it| &**it)))
        });
        // A fault in an inner group shows in the names map for each member of the outer.
        let groups = closure(upper, |new| inner_groups(copy, &copy.entries_at(new, quiet).groups));

        let mut directory = copy.entries_at(&users.union(&groups).cloned().collect(), progress);
        // As a member, an entry that is both would be taken for the group.
        directory.users.iter().all(|it| users.contains(&it.claim.origin)).then_some(())?;
        directory.groups.retain(|it| groups.contains(&it.claim.origin));
        let mut entries = Self { names, users, groups, directory: Directory::default() };
        directory.groups.iter_mut().for_each(|group| entries.narrow(group));
        entries.directory = directory;
        Some(entries)
    }

    fn narrow(&self, group: &mut Group) {
        group.unread.clear();
        group.members = group.members.rewritten(|member, kept| {
            let is_in_excerpt = match member {
                Member::Name(name) => self.names.contains(name),
                Member::Entry(it) => self.users.contains(it) || self.groups.contains(it),
                Member::Group(it) => self.groups.contains(it),
                Member::Unmatched(_) => false,
            };
            if is_in_excerpt {
                kept.push(member);
            }
        });
    }
}

/// Each entry as it was, and as it is.
fn pairs<'a, T: AsRef<Claim>>(before: &'a [T], now: &'a [T]) -> Option<Vec<[&'a T; 2]>> {
    let now = HashMap::from_iter(now.iter().map(|it| (&it.as_ref().origin, it)));
    before.iter().map(|old| Some([old, *now.get(&old.as_ref().origin)?])).collect()
}

/// Whether she asks for the same of all that only one entry may have.
fn is_same_user([a, b]: &[&User; 2]) -> bool {
    is_same(&a.claim, &b.claim)
        && (a.gid, &a.home, &a.identities) == (b.gid, &b.home, &b.identities)
        && a.primary_group == b.primary_group
}

fn is_same(a: &Claim, b: &Claim) -> bool {
    (&a.name, &a.other_names, a.id, a.lasting_id) == (&b.name, &b.other_names, b.id, b.lasting_id)
}

fn changed_members<'a>(group: &[&'a Group; 2]) -> Vec<Member<'a>> {
    let [old, new] = group.map(|it| HashSet::from_iter(it.members.iter()));
    old.symmetric_difference(&new).copied().collect()
}

/// It is `None` if one of `wanted` is no user of the ledger.
fn holders(ledger: &[u8], wanted: &[Member<'_>]) -> Option<(BTreeSet<Bytes>, BTreeSet<Origin>)> {
    let (names, origins): (Vec<_>, Vec<_>) =
        wanted.iter().partition(|it| matches!(it, Member::Name(_)));
    let [names, origins] =
        [names, origins].map(|all| Vec::from_iter(all.into_iter().map(Member::value)));
    let found: (BTreeSet<Bytes>, BTreeSet<Origin>) =
        users_in(ledger, &names, &origins).into_iter().unzip();
    let is_found = |member: &Member<'_>| match *member {
        Member::Name(name) => found.0.contains(name),
        Member::Entry(origin) => found.1.contains(origin),
        Member::Group(_) | Member::Unmatched(_) => false,
    };
    wanted.iter().all(is_found).then_some(found)
}

/// Adds what `next` gives for those that are new, until it gives no more.
fn closure(
    mut all: BTreeSet<Origin>,
    next: impl Fn(&BTreeSet<Origin>) -> Vec<Origin>,
) -> BTreeSet<Origin> {
    let mut new = all.clone();
    while !new.is_empty() {
        new = next(&new).into_iter().filter(|it| all.insert(it.clone())).collect();
    }
    all
}

fn inner_groups(copy: &dyn Mirrored, groups: &[Group]) -> Vec<Origin> {
    let members = groups.iter().flat_map(|it| it.members.iter());
    let entries = members.filter(|it| matches!(it, Member::Entry(_) | Member::Group(_)));
    entries.map(Member::value).filter(|it| copy.has_group(it)).map(Origin::from).collect()
}
