//! The group map: which groups count, and their lines.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_generation::named_lines;

use super::limits::{Limits, SYSTEM_GROUPS};
use super::members::Resolver;
use super::users::{Users, breaks_a_line};
use crate::Progress;
use crate::resolve::ledger::{EntryChecks, Ledger};
use crate::resolve::merge::DirectoryRules;
use crate::source::directory::{Bytes, Directory, Group, WithheldMembers};
use crate::summary::Summary;

pub struct Groups<'a> {
    pub rules: &'a [DirectoryRules<'a>],
    pub users: &'a Users<'a>,
    /// The names in this machine's `/etc/passwd`.
    pub local_users: HashSet<&'a [u8]>,
    pub old_text: &'a [u8],
    pub progress: &'a dyn Progress,
}

pub struct Rendered {
    pub text: Vec<u8>,
    /// By rank, why the memberships that it loses are not to be believed, however few they are.
    pub objections: BTreeMap<u8, String>,
}

impl Groups<'_> {
    pub fn render(&self, directory: &mut Directory, ledger: &mut Ledger) -> Result<Rendered> {
        let settings = || self.rules.iter().map(|own| own.config.settings(Map::Group));
        let limits = settings().map(|it| Limits::read(&it)).collect::<Result<Vec<_>>>()?;
        let mut checks =
            GroupChecks { limits: &limits, groups: self, reserved: Summary::of("group") };
        let fetched = std::mem::take(&mut directory.groups);
        let assignment = ledger.groups.assign(fetched, &mut checks, self.progress);
        checks.reserved.report(self.progress);

        // A group that merely has no gid gets no line, but others can hold its members through it.
        let lacks_only_a_gid = |Group { claim, .. }: &&Group| {
            let limits = &limits[usize::from(claim.rank)];
            claim.id.is_none()
                && claim.fault.is_none()
                && limits.check_name(&claim.name, SYSTEM_GROUPS).is_ok()
                && !limits.reserves_group(&claim.name)
        };
        let plain = assignment.skipped.iter().filter(lacks_only_a_gid);
        let groups: Vec<_> =
            assignment.accepted.iter().chain(plain).chain(&directory.contributions).collect();
        let nests =
            settings().map(|it| it.switch("ldap_nested_groups", false)).collect::<Result<_>>()?;
        let leavers = ledger.users.listed_leavers().collect();
        let mut resolver = Resolver::new(&groups, &assignment.skipped, self, leavers, nests);
        let mut unjoined = Summary::of("group");
        for (at, Group { claim, .. }) in
            (groups.len() - directory.contributions.len()..).zip(&directory.contributions)
        {
            match assignment.accepted.binary_search_by(|it| it.claim.name.cmp(&claim.name)) {
                Ok(joined) => resolver.contributions.entry(joined).or_default().push(at),
                Err(_) => unjoined
                    .add("in may_join_groups, but no other directory has such a group", || {
                        claim.label("group")
                    }),
            }
        }
        unjoined.report(self.progress);

        let mut text = Vec::with_capacity(groups.iter().map(|it| it.members.bytes() + 64).sum());
        for (at, Group { claim, password, .. }) in assignment.accepted.iter().enumerate() {
            text.extend_from_slice(&claim.name);
            text.push(b':');
            text.extend_from_slice(if breaks_a_line(password) { b"*" } else { password });
            write!(text, ":{}:", claim.id.unwrap_or(-1))?;
            text.extend(resolver.members_of(at).join(&b','));
            text.push(b'\n');
        }
        resolver.dropped.report(self.progress);
        let objection = |&DirectoryRules { rank, .. }: &DirectoryRules<'_>| {
            let its =
                Vec::from_iter(groups.iter().copied().filter(|group| group.claim.rank == rank));
            let unread = resolver.unread(assignment.accepted.len(), rank);
            Some((
                rank,
                self.objection(directory.withheld_members.get(&rank).copied(), &its, &unread)?,
            ))
        };
        let objections = self.rules.iter().filter_map(objection).collect();
        let still_listed = resolver.listed_leavers;
        // The lines that are kept no longer tell whom their groups list.
        if !directory.is_partly_kept {
            ledger.users.keep_listed_only(&still_listed);
        }
        Ok(Rendered { text, objections })
    }

    /// Also warns, since a first run has nothing to lose and a forced one loses it.
    fn objection(
        &self,
        silence: Option<WithheldMembers>,
        groups: &[&Group],
        unread: &Summary,
    ) -> Option<String> {
        unread.report(self.progress);
        let has_members = groups.iter().any(|group| !group.members.is_empty());
        if groups.is_empty() || (has_members && silence.is_none()) {
            return None;
        }
        let is_active =
            |name: &&[u8]| self.users.named(name).is_some_and(|it| it.disabled.is_none());
        let names: HashSet<_> = groups.iter().map(|group| &*group.claim.name).collect();
        let had = self
            .old_members(|name| self.rules.len() == 1 || names.contains(name))
            .filter(is_active)
            .count();
        let Some(silence) = silence else { return unread.lines().next().filter(|_| had > 0) };
        let cause = "the server tells no group's members, or not every group's";
        self.progress.warn(&format!("groups are left empty: {cause}"));
        // Taking the last member out of the last group is a revocation like any other.
        let may_go = usize::from(silence == WithheldMembers::EmptyLists);
        (had > may_go).then(|| format!("{cause}, and the groups had some"))
    }

    fn old_members(&self, is_wanted: impl Fn(&[u8]) -> bool) -> impl Iterator<Item = &[u8]> {
        let lines = named_lines(Map::Group, self.old_text).filter(move |(name, _)| is_wanted(name));
        lines.filter_map(|(_, line)| Map::Group.keys(line).ok()).flat_map(|keys| keys.members)
    }
}

struct GroupChecks<'a> {
    limits: &'a [Limits<'a>],
    groups: &'a Groups<'a>,
    reserved: Summary,
}

impl EntryChecks<Group> for GroupChecks<'_> {
    fn fault(&mut self, Group { claim, .. }: &Group, is_holder: bool) -> Option<String> {
        let limits = &self.limits[usize::from(claim.rank)];
        let checked = limits.check_name(&claim.name, SYSTEM_GROUPS);
        let gid = match checked.and_then(|()| limits.check_id("gid", claim.id, &claim.name)) {
            Ok(gid) => gid,
            Err(fault) => return Some(fault),
        };
        let fault = if limits.reserves_group(&claim.name) {
            "its name makes its members root's equals on some systems".into()
        } else if limits.reserves_id(gid, &claim.name) {
            format!("its gid {gid} is nobody's")
        } else {
            return None;
        };
        if !is_holder {
            return Some(format!("{fault}; allow_privileged can list it"));
        }
        let cause = "kept only because the maps had it; rename it, or list it in allow_privileged";
        self.reserved.add(cause, || format!("{}, though {fault}", claim.label("group")));
        None
    }

    fn grants(&self, group: &Group) -> HashSet<Bytes> {
        let users = self.groups.users;
        let name = |member| users.active_names[users.position(member)?];
        group.members.iter().filter_map(name).map(Bytes::from).collect()
    }

    fn granted(&self, name: &[u8]) -> HashSet<Bytes> {
        self.groups.old_members(|found| found == name).map(Bytes::from).collect()
    }
}
