//! Who is in a group, and which of the members that it lists are left out.

use foldhash::{HashMap, HashSet};
use nsscache_common::Escaped;

use super::groups::Groups;
use super::limits::name_fault;
use super::users::Users;
use crate::resolve::merge::DirectoryRules;
use crate::source::directory::{Bytes, Group, Member};
use crate::summary::Summary;

const NOBODY: &str = "dropped from groups, since no synced user or group has this DN or id";
const UNKNOWN: &str =
    "kept in groups, though neither the directory nor this machine has such a user";
const UNMATCHED: &str = "dropped from groups, since ldap_groupregex finds no name in it";
const BAD_NAME: &str = "dropped from groups, since no user can have such a name";
const SKIPPED: &str = "dropped from groups, since that entry is skipped";
const LEFT: &str = "dropped from groups, since that user has left the directory";
const FOREIGN: &str =
    "dropped from groups, since another directory has that user; may_name_users_of can allow that";
const NESTED: &str = "dropped from groups, since it is a group and ldap_nested_groups is off";

enum Found<'a> {
    /// A position among the winners.
    User(usize),
    /// A position among the groups.
    Group(usize),
    /// Not a directory user, but perhaps a local one.
    Stranger(&'a [u8]),
    Dropped(&'static str),
}

pub struct Resolver<'a> {
    groups: &'a [&'a Group],
    by_origin: HashMap<&'a [u8], usize>,
    skipped_groups: HashSet<&'a [u8]>,
    /// The users whose primary group has this SID.
    by_primary_group: HashMap<&'a [u8], Vec<usize>>,
    users: &'a Users<'a>,
    local_users: &'a HashSet<&'a [u8]>,
    leavers: HashSet<&'a [u8]>,
    rules: &'a [DirectoryRules<'a>],
    /// By rank.
    nests: Vec<bool>,
    /// The groups of other directories that add their members to each.
    pub contributions: HashMap<usize, Vec<usize>>,
    /// Whether each group's own members have been reported on.
    is_reported: Vec<bool>,
    pub dropped: Summary,
    pub listed_leavers: HashSet<Bytes>,
}

impl<'a> Resolver<'a> {
    pub fn new(
        groups: &'a [&'a Group],
        skipped: &'a [Group],
        &Groups { rules, users, ref local_users, .. }: &'a Groups<'a>,
        leavers: HashSet<&'a [u8]>,
        nests: Vec<bool>,
    ) -> Self {
        let mut by_primary_group = HashMap::<_, Vec<_>>::default();
        for (at, user) in users.accepted.iter().enumerate() {
            if let Some(sid) = &user.primary_group {
                by_primary_group.entry(&**sid).or_default().push(at);
            }
        }
        // A group that is skipped today may count again tomorrow, and list her still.
        let in_skipped = skipped.iter().flat_map(|group| group.members.iter());
        let listed_leavers = in_skipped.filter_map(|member| {
            if let Member::Name(name) = member {
                leavers.contains(name).then(|| name.into())
            } else {
                None
            }
        });
        Self {
            listed_leavers: listed_leavers.collect(),
            groups,
            by_origin: groups.iter().map(|group| &*group.claim.origin).zip(0..).collect(),
            skipped_groups: skipped.iter().map(|group| &*group.claim.origin).collect(),
            by_primary_group,
            users,
            local_users,
            leavers,
            rules,
            nests,
            contributions: HashMap::default(),
            is_reported: vec![false; groups.len()],
            dropped: Summary::of("member"),
        }
    }

    /// Sorted.
    pub fn members_of(&mut self, start: usize) -> Vec<&'a [u8]> {
        let (mut users, mut strangers) = (Vec::new(), Vec::new());
        let (mut to_visit, mut visited) = (vec![start], HashSet::from_iter([start]));
        while let Some(at) = to_visit.pop() {
            let (group, is_reported) =
                (self.groups[at], std::mem::replace(&mut self.is_reported[at], true));
            let primary = group.sid.as_deref().and_then(|sid| self.by_primary_group.get(sid));
            users.extend(primary.into_iter().flatten());
            let added = self.contributions.get(&at).into_iter().flatten();
            to_visit.extend(added.filter(|&&it| visited.insert(it)));
            let (own, nests) = (
                &self.rules[usize::from(group.claim.rank)],
                self.nests[usize::from(group.claim.rank)],
            );
            let is_merged = self.rules.len() > 1;
            for member in group.members.iter() {
                let mut cause = None;
                match self.find(member) {
                    Found::User(user)
                        if is_merged && !own.may_name(self.users.accepted[user].claim.rank) =>
                    {
                        cause = Some(FOREIGN)
                    }
                    Found::User(user) => users.push(user),
                    Found::Group(inner) if nests => {
                        to_visit.extend(visited.insert(inner).then_some(inner))
                    }
                    Found::Group(_) => cause = Some(NESTED),
                    Found::Stranger(name) => {
                        strangers.push(name);
                        cause = (!self.local_users.contains(name)).then_some(UNKNOWN);
                    }
                    Found::Dropped(why) => cause = Some(why),
                }
                if let Some(cause) = cause.filter(|_| !is_reported) {
                    self.dropped.add(cause, || label(member, group));
                    self.listed_leavers.extend((cause == LEFT).then(|| value(member).into()));
                }
            }
        }
        // The winners are sorted by name.
        users.sort_unstable();
        users.dedup();
        let mut names: Vec<_> =
            users.into_iter().filter_map(|at: usize| self.users.active_names[at]).collect();
        if !strangers.is_empty() {
            names.append(&mut strangers);
            names.sort_unstable();
            names.dedup();
        }
        names
    }

    /// The users whom those of the first `count` groups that are of this rank have only in attributes that we were not told to read.
    pub fn unread(&mut self, count: usize, rank: u8) -> Summary {
        let mut unread = Summary::of("member");
        for (at, group) in
            self.groups.iter().enumerate().take(count).filter(|(_, it)| it.claim.rank == rank)
        {
            let read = if group.unread.is_empty() { Vec::new() } else { self.members_of(at) };
            for (advice, members) in &group.unread {
                for member in members.iter() {
                    if let Found::User(user) = self.find(member)
                        && let Some(name) = self.users.active_names[user]
                        && read.binary_search(&name).is_err()
                    {
                        unread.add(advice, || label(member, group));
                    }
                }
            }
        }
        unread
    }

    fn find(&self, member: Member<'a>) -> Found<'a> {
        let group = |origin| match self.by_origin.get(origin) {
            Some(&at) => Found::Group(at),
            None if self.skipped_groups.contains(origin) => Found::Dropped(SKIPPED),
            None => Found::Dropped(NOBODY),
        };
        if let Some(user) = self.users.position(member) {
            return Found::User(user);
        }
        match member {
            Member::Entry(origin) if self.users.has_skipped_entry(origin) => {
                Found::Dropped(SKIPPED)
            }
            Member::Entry(origin) | Member::Group(origin) => group(origin),
            Member::Name(name) if self.leavers.contains(name) => Found::Dropped(LEFT),
            Member::Name(name) if self.users.has_skipped_name(name) => Found::Dropped(SKIPPED),
            Member::Name(name) if name_fault(name).is_some() => Found::Dropped(BAD_NAME),
            Member::Name(name) => Found::Stranger(name),
            Member::Unmatched(_) => Found::Dropped(UNMATCHED),
        }
    }
}

fn value(member: Member<'_>) -> &[u8] {
    let (Member::Name(value)
    | Member::Entry(value)
    | Member::Group(value)
    | Member::Unmatched(value)) = member;
    value
}

fn label(member: Member<'_>, group: &Group) -> String {
    format!("member \"{}\" of \"{}\"", Escaped(value(member)), Escaped(&group.claim.name))
}
