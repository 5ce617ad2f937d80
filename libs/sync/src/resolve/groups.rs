//! Which groups are served, and whether the members that they lose are to be believed.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_generation::guard::{Guard, KeptMembers};
use nsscache_generation::named_lines;

use super::held::hold_groups;
use super::inputs::Inputs;
use super::last_members::LastMembers;
use super::ledger::{AccountTable, Assignment, EntryChecks};
use super::limits::{Limits, SYSTEM_GROUPS};
use super::members::Resolver;
use super::merge::Merged;
use super::replaced::limit_replacements;
use super::users::{UserList, Users};
use crate::progress::{DeferredWarnings, Progress, Summary};
use crate::source::directory::{Age, Bytes, Group, Member, WithheldMembers};

/// By a directory's rank, why its lost memberships are not to be believed, however few they are.
pub type Objections = BTreeMap<u8, String>;

/// Makes room for a group for each user: her name, now that it is settled, is far shorter than an object id.
pub fn shorten_members(users: &Users<'_>, groups: &mut [Group]) {
    for group in groups {
        group.members = group.members.rewritten(|member, new| {
            let user = users.position(member).map(|at| &users.accepted[at]);
            new.push(user.map_or(member, |it| Member::Name(&it.claim.name)));
        });
    }
}

pub fn assign(
    inputs: &Inputs<'_>,
    (mut groups, users): (Vec<Group>, &UserList),
    merged: &mut Merged,
    table: &mut AccountTable,
    guard: &mut Guard,
) -> Result<Assignment<Group>> {
    let replacing = limit_replacements(inputs, &mut groups, table);
    let assign = |groups, progress: &dyn Progress| {
        let (limits, tolerated) = (inputs.by_rank(Map::Group, Limits::read)?, Summary::of("group"));
        let mut checks = GroupChecks { inputs, limits, users, index: OnceCell::new(), tolerated };
        let assigned = table.assign(
            groups,
            &mut checks,
            (inputs.rules, inputs.read_at, inputs.is_forced),
            progress,
        );
        checks.tolerated.report(progress);
        anyhow::Ok(assigned)
    };
    let warnings = DeferredWarnings::default();
    let (mut assignment, mut next) = assign(groups, &warnings)?;
    match hold_groups(inputs, (table, &mut assignment), merged, guard) {
        Some(groups) => (assignment, next) = assign(groups, inputs.progress)?,
        None => warnings.report(inputs.progress),
    }
    *table = next;
    table.restrictions.extend(replacing);
    Ok(assignment)
}

/// What listing the members has shown.
pub struct Listed {
    pub objections: Objections,
    /// The ranks and names of the groups that keep members because the server has an older entry.
    pub older: Vec<(u8, Vec<u8>)>,
}

/// Calls `each` with every accepted group and its members. They are not gathered first, since a
/// million memberships would take twice the memory of their text.
pub fn list_members(
    inputs: &Inputs<'_>,
    (users, groups, merged): (&Users<'_>, &Assignment<Group>, &Merged),
    (user_table, kept): (&mut AccountTable, &KeptMembers),
    mut each: impl FnMut(&Group, &[&[u8]]),
) -> Result<Listed> {
    let mut resolver =
        Resolver::new(inputs, users, groups, (&merged.contributions, kept), user_table, false)?;
    let (last, mut older) = (LastMembers::new(inputs, users), Vec::new());
    for (at, group) in groups.accepted.iter().enumerate() {
        let (members, is_older) = last.members_of(&mut resolver, at);
        older.extend(is_older.then(|| (group.claim.rank, group.claim.name.to_vec())));
        each(group, &members);
    }
    resolver.dropped.report(inputs.progress);
    let objections = inputs.rules.iter().filter_map(|own| {
        let withheld = merged.entries.withheld_members.get(&own.rank).copied();
        Some((own.rank, objection(inputs, &mut resolver, own.rank, withheld)?))
    });
    let (objections, still_listed) = (objections.collect(), resolver.listed_leavers);
    // The lines that stand in for a directory or a group no longer tell which leavers it lists.
    let has_all = groups.accepted.iter().all(|group| group.claim.age != Age::Absent);
    if !merged.is_fallback.contains(&true) && has_all && kept.is_empty() && older.is_empty() {
        user_table.keep_listed_only(&still_listed);
    }
    Ok(Listed { objections, older })
}

/// It also warns, since a first run has nothing to lose and a forced run is not refused.
fn objection(
    inputs: &Inputs<'_>,
    resolver: &mut Resolver<'_>,
    rank: u8,
    withheld: Option<WithheldMembers>,
) -> Option<String> {
    let unread = resolver.unread(rank);
    unread.report(inputs.progress);
    let groups = Vec::from_iter(resolver.groups.iter().filter(|group| group.claim.rank == rank));
    let has_members = groups.iter().any(|group| !group.members.is_empty());
    if groups.is_empty() || (has_members && withheld.is_none()) {
        return None;
    }
    let names: HashSet<_> = groups.iter().map(|group| &*group.claim.name).collect();
    let is_active =
        |name: &&[u8]| resolver.users.named(name).is_some_and(|it| it.disabled.is_none());
    let had = old_members(inputs, |name| !inputs.is_merged() || names.contains(name));
    let had = had.filter(is_active).count();
    let Some(withheld) = withheld else { return unread.lines().next().filter(|_| had > 0) };
    let cause = "the server tells no group's members, or not every group's";
    inputs.progress.warn(&format!("groups are left empty: {cause}"));
    // Taking the last member out of the last group is a revocation like any other.
    let may_go = usize::from(withheld == WithheldMembers::EmptyLists);
    (had > may_go).then(|| format!("{cause}, and the groups had some"))
}

/// The members that the group map has for the groups whose names are wanted.
fn old_members<'a>(
    inputs: &Inputs<'a>,
    is_wanted: impl Fn(&[u8]) -> bool,
) -> impl Iterator<Item = &'a [u8]> {
    let lines = named_lines(Map::Group, inputs.previous.text(Map::Group));
    let lines = lines.filter(move |(name, _)| is_wanted(name));
    lines.filter_map(|(_, line)| Map::Group.keys(line).ok()).flat_map(|keys| keys.members)
}

struct GroupChecks<'a> {
    inputs: &'a Inputs<'a>,
    /// By rank.
    limits: Vec<Limits<'a>>,
    users: &'a UserList,
    /// It is needed only where several entries could be the same group.
    index: OnceCell<Users<'a>>,
    /// The groups that keep a reserved name or gid.
    tolerated: Summary,
}

impl EntryChecks<Group> for GroupChecks<'_> {
    fn check(&mut self, Group { claim, .. }: &Group, is_holder: bool) -> Result<(), String> {
        let limits = &self.limits[usize::from(claim.rank)];
        limits.check_name(&claim.name, SYSTEM_GROUPS)?;
        let gid = limits.check_id("gid", claim.id, &claim.name)?;
        let fault = if limits.reserves_group(&claim.name) {
            "its name makes its members root's equals on some systems".into()
        } else if limits.reserves_id(gid, &claim.name) {
            format!("its gid {gid} is nobody's")
        } else {
            return Ok(());
        };
        if !is_holder {
            return Err(format!("{fault}; allow_privileged can list it"));
        }
        let cause = "kept only because the maps had it; rename it, or list it in allow_privileged";
        self.tolerated.add(cause, || format!("{}, though {fault}", claim.label("group")));
        Ok(())
    }

    fn grants(&self, group: &Group) -> HashSet<Bytes> {
        let users = self.index.get_or_init(|| self.users.index());
        let name = |member| users.active_names[users.position(member)?];
        group.members.iter().filter_map(name).map(Bytes::from).collect()
    }

    fn granted(&self, name: &[u8]) -> HashSet<Bytes> {
        old_members(self.inputs, |found| found == name).map(Bytes::from).collect()
    }
}
