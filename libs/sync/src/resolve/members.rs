//! Who is in a group, and which of the members that it lists are left out.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use nsscache_common::{Escaped, Map};
use nsscache_generation::guard::KeptMembers;
use nsscache_generation::named_lines;

use super::inputs::Inputs;
use super::ledger::{AccountTable, Assignment};
use super::limits::{Limits, SYSTEM_GROUPS, name_fault};
use super::rules::untagged;
use super::users::Users;
use crate::progress::Summary;
use crate::source::directory::{Age, Bytes, Group, Member};
use crate::source::ldap::dn;

const NOBODY: &str = "dropped from groups, since no synced user or group has this DN or id";
const OTHER_FOREST: &str = "dropped from groups, since no user has this SID of another forest; \
    merge her directory, and set may_name_users_of. Its groups are not followed";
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
    /// A position among the accepted users.
    User(usize),
    /// A position in [`Resolver::groups`].
    Group(usize),
    /// The name of no directory user, but perhaps of a local one.
    Stranger(&'a [u8]),
    Dropped(&'static str),
}

/// One group's members, and what was met on the way to them.
#[derive(Default)]
pub struct Listing<'a> {
    /// They are sorted.
    pub names: Vec<&'a [u8]>,
    /// The positions of those who are left out for being disabled.
    pub disabled: Vec<usize>,
    /// Whether the server may have an older version of one of the groups.
    pub has_suspects: bool,
    pub has_replaced: bool,
    /// Whether one of them has a fault, and so passes no members on but for denials.
    pub has_faulty: bool,
    pub has_unknown_entries: bool,
    /// Whether some are members by their own entries, and so without being listed.
    pub is_primary: bool,
}

pub struct Resolver<'a> {
    inputs: &'a Inputs<'a>,
    pub users: &'a Users<'a>,
    /// The accepted groups come first. The others get no line, and only pass their members on.
    pub groups: Vec<&'a Group>,
    accepted: &'a [Group],
    pub faulty: std::ops::Range<usize>,
    by_origin: HashMap<&'a [u8], usize>,
    skipped_groups: HashSet<&'a [u8]>,
    /// The users whose primary group has this SID.
    by_primary_group: HashMap<&'a [u8], Vec<usize>>,
    local_users: HashSet<&'a [u8]>,
    leavers: HashSet<&'a [u8]>,
    /// By rank, whether groups may hold groups.
    nests: Vec<bool>,
    /// For a group, those of other directories that add their members to it.
    contributions: HashMap<usize, Vec<usize>>,
    kept: &'a KeptMembers,
    /// The groups whose dropped members have been reported.
    reported: HashSet<usize>,
    pub dropped: Summary,
    pub listed_leavers: HashSet<Bytes>,
}

impl<'a> Resolver<'a> {
    /// With `is_for_denials`, every skipped group has its members and passes them on.
    pub fn new(
        inputs: &'a Inputs<'a>,
        users: &'a Users<'a>,
        assignment @ Assignment { accepted, skipped, .. }: &'a Assignment<Group>,
        (contributions, kept): (&'a [Group], &'a KeptMembers),
        user_table: &'a AccountTable,
        is_for_denials: bool,
    ) -> Result<Self> {
        let plain = lacking_only_a_gid(inputs, skipped)?;
        let sound = HashSet::from_iter(plain.iter().map(|it| &*it.claim.origin));
        let faulty =
            skipped.iter().filter(|it| is_for_denials && !sound.contains(&*it.claim.origin));
        let first_faulty = accepted.len() + plain.len();
        let groups =
            Vec::from_iter(accepted.iter().chain(plain).chain(faulty).chain(contributions));
        let first_contribution = groups.len() - contributions.len();
        let local_users = named_lines(Map::Passwd, inputs.local_text(Map::Passwd));
        let leavers: HashSet<_> = user_table.listed_leavers().collect();
        // A group that is skipped today may count again tomorrow, and still list a leaver.
        let listed = skipped.iter().flat_map(|group| group.members.iter());
        let listed = listed.filter(|it| matches!(it, Member::Name(name) if leavers.contains(name)));
        let mut by_primary_group = HashMap::<_, Vec<_>>::default();
        for (at, user) in users.accepted.iter().enumerate() {
            user.primary_group
                .iter()
                .for_each(|it| by_primary_group.entry(&**it).or_default().push(at));
        }
        Ok(Self {
            nests: inputs.by_rank(Map::Group, |it| it.nests_groups())?,
            contributions: join(inputs, assignment, contributions, first_contribution),
            listed_leavers: listed.map(|member| member.value().into()).collect(),
            by_origin: groups
                .iter()
                .enumerate()
                .rev()
                .map(|(at, it)| (&*it.claim.origin, at))
                .collect(),
            skipped_groups: skipped.iter().map(|group| &*group.claim.origin).collect(),
            local_users: local_users.map(|(name, _)| name).collect(),
            faulty: first_faulty..first_contribution,
            reported: HashSet::default(),
            dropped: Summary::of("member"),
            inputs,
            users,
            groups,
            accepted,
            by_primary_group,
            kept,
            leavers,
        })
    }

    /// `instead` gives the names that stand for a group's own members, if any do.
    pub fn list(
        &mut self,
        start: usize,
        instead: &dyn Fn(&Group) -> Option<Vec<&'a [u8]>>,
    ) -> Listing<'a> {
        let (mut users, mut strangers, mut listing) = (Vec::new(), Vec::new(), Listing::default());
        let (mut to_visit, mut visited) = (vec![start], HashSet::from_iter([start]));
        while let Some(at) = to_visit.pop() {
            let (group, is_first_visit) = (self.groups[at], self.reported.insert(at));
            listing.has_suspects |= matches!(group.claim.age, Age::Older | Age::Unproven);
            listing.has_replaced |= group.claim.age == Age::Replaced;
            listing.has_faulty |= self.faulty.contains(&at);
            let primary = group.sid.as_deref().and_then(|sid| self.by_primary_group.get(sid));
            listing.is_primary |= primary.is_some();
            let added = self.contributions.get(&at).into_iter().flatten();
            to_visit.extend(added.filter(|&&it| visited.insert(it)));
            let (instead, kept) = (
                instead(group),
                self.kept.get(&*group.claim.name).filter(|_| at < self.accepted.len()),
            );
            users.extend(primary.into_iter().flatten().filter(|_| instead.is_none()));
            // These have been let in before, whichever directory they are from.
            for name in instead
                .iter()
                .flatten()
                .copied()
                .chain(kept.into_iter().flatten().map(Vec::as_slice))
            {
                match self.find(Member::Name(name)) {
                    Found::User(user) => users.push(user),
                    Found::Stranger(name) => strangers.push(name),
                    Found::Group(_) | Found::Dropped(_) => {}
                }
            }
            for member in group.members.iter().take_while(|_| instead.is_none()) {
                let mut cause = None;
                match self.find_allowed(member, usize::from(group.claim.rank)) {
                    Found::User(user) => users.push(user),
                    Found::Group(inner) => to_visit.extend(visited.insert(inner).then_some(inner)),
                    Found::Stranger(name) => {
                        strangers.push(name);
                        cause = (!self.local_users.contains(name)).then_some(UNKNOWN);
                    }
                    Found::Dropped(why) => cause = Some(why),
                }
                listing.has_unknown_entries |= matches!(cause, Some(NOBODY | OTHER_FOREST));
                if let Some(cause) = cause.filter(|_| is_first_visit) {
                    self.dropped.add(cause, || label(member, group));
                    self.listed_leavers.extend((cause == LEFT).then(|| member.value().into()));
                }
            }
        }
        // The users are in the order of their names, and positions sort faster than names.
        users.sort_unstable();
        users.dedup();
        let mut names =
            Vec::from_iter(users.iter().filter_map(|&at: &usize| self.users.active_names[at]));
        if !strangers.is_empty() {
            names.append(&mut strangers);
            names.sort_unstable();
            names.dedup();
        }
        users.retain(|&at| self.users.active_names[at].is_none());
        Listing { names, disabled: users, ..listing }
    }

    /// The users whom a directory's groups list only in attributes that we were not told to read.
    pub fn unread(&mut self, rank: u8) -> Summary {
        let (mut unread, groups) = (Summary::of("member"), self.accepted.iter().enumerate());
        for (at, group) in groups.filter(|(_, it)| it.claim.rank == rank && !it.unread.is_empty()) {
            let read = self.list(at, &|_| None).names;
            let is_left_out = |member: &Member<'_>| {
                let name = self.users.position(*member).and_then(|at| self.users.active_names[at]);
                name.is_some_and(|name| read.binary_search(&name).is_err())
            };
            for (advice, members) in &group.unread {
                members
                    .iter()
                    .filter(is_left_out)
                    .for_each(|it| unread.add(advice, || label(it, group)));
            }
        }
        unread
    }

    /// Also drops what the groups of the directory with this rank may not hold.
    fn find_allowed(&self, member: Member<'a>, rank: usize) -> Found<'a> {
        let may_name =
            |at: usize| self.inputs.rules[rank].may_name(self.users.accepted[at].claim.rank);
        match self.find(member) {
            Found::User(at) if self.inputs.is_merged() && !may_name(at) => Found::Dropped(FOREIGN),
            Found::Group(_) if !self.nests[rank] => Found::Dropped(NESTED),
            found @ (Found::User(_) | Found::Group(_) | Found::Stranger(_) | Found::Dropped(_)) => {
                found
            }
        }
    }

    fn find(&self, member: Member<'a>) -> Found<'a> {
        if let Some(user) = self.users.position(member) {
            return Found::User(user);
        }
        Found::Dropped(match member {
            Member::Entry(origin) if self.users.skipped_origins.contains(origin) => SKIPPED,
            Member::Entry(origin) | Member::Group(origin) => match self.by_origin.get(origin) {
                Some(&at) => return Found::Group(at),
                None if self.skipped_groups.contains(origin) => SKIPPED,
                None if dn::foreign_sid(untagged(origin)).is_some() => OTHER_FOREST,
                None => NOBODY,
            },
            Member::Name(name) if self.leavers.contains(name) => LEFT,
            Member::Name(name) if self.users.skipped_names.contains(name) => SKIPPED,
            Member::Name(name) if name_fault(name).is_some() => BAD_NAME,
            Member::Name(name) => return Found::Stranger(name),
            Member::Unmatched(_) => UNMATCHED,
        })
    }
}

/// Such a group gets no line, but other groups can hold its members through it.
fn lacking_only_a_gid<'a>(inputs: &Inputs<'_>, skipped: &'a [Group]) -> Result<Vec<&'a Group>> {
    let limits = inputs.by_rank(Map::Group, Limits::read)?;
    let has_a_good_name = |Group { claim, .. }: &&Group| {
        let limits = &limits[usize::from(claim.rank)];
        limits.check_name(&claim.name, SYSTEM_GROUPS).is_ok() && !limits.reserves_group(&claim.name)
    };
    let without_gid = skipped.iter().filter(|it| it.claim.id.is_none() && it.claim.fault.is_none());
    Ok(without_gid.filter(has_a_good_name).collect())
}

/// For a group's position, the positions of its `contributions`, which start at `first`.
fn join(
    inputs: &Inputs<'_>,
    groups: &Assignment<Group>,
    contributions: &[Group],
    first: usize,
) -> HashMap<usize, Vec<usize>> {
    let (mut joined, mut alone) = (HashMap::<_, Vec<_>>::default(), Summary::of("group"));
    let cause = "in may_join_groups, but no other directory has such a group";
    for (at, Group { claim, .. }) in (first..).zip(contributions) {
        match groups.position(&claim.name) {
            Some(group) => joined.entry(group).or_default().push(at),
            None => alone.add(cause, || claim.label("group")),
        }
    }
    alone.report(inputs.progress);
    joined
}

fn label(member: Member<'_>, group: &Group) -> String {
    format!("member \"{}\" of \"{}\"", Escaped(member.value()), Escaped(&group.claim.name))
}
