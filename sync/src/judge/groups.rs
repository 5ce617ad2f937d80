//! The group map: which groups count, and who is in them.

use std::collections::{HashMap, HashSet};
use std::io::Write;

use anyhow::Result;
use nsscache_common::Escaped;
use nsscache_common::record::{self, Record, lines};

use super::policy::{Policy, SYSTEM_GROUPS, name_fault};
use super::users::Users;
use crate::Progress;
use crate::config::Settings;
use crate::directory::{Directory, Group, Member, label};
use crate::past::Names;

/// A group's own members.
#[derive(Default)]
struct Members<'a> {
    names: Vec<&'a [u8]>,
    /// Positions among the groups.
    groups: Vec<usize>,
}

/// Leaves in `departed` only those whom a group still lists.
pub fn render(
    directory: &mut Directory,
    users: &Users,
    settings: &Settings<'_>,
    departed: &mut Names,
    progress: &dyn Progress,
) -> Result<Vec<u8>> {
    let groups = settle(std::mem::take(&mut directory.groups), &Policy::read(settings)?, progress);
    let nests = settings.switch("ldap_nested_groups", false)?;
    let own = own_members(&groups, users, departed, progress);

    let mut text = Vec::new();
    for (start, group) in groups.iter().enumerate() {
        let (mut names, mut to_visit, mut visited) =
            (Vec::new(), vec![start], HashSet::from([start]));
        while let Some(at) = to_visit.pop() {
            names.extend_from_slice(&own[at].names);
            to_visit.extend(own[at].groups.iter().filter(|&&inner| nests && visited.insert(inner)));
        }
        names.sort_unstable();
        names.dedup();
        text.extend_from_slice(&group.name);
        write!(text, ":{}:{}:", directory.group_password, group.gid.unwrap_or(-1))?;
        text.extend(names.join(&b','));
        text.push(b'\n');
    }
    Ok(text)
}

/// Whether a group in `text` has a member who is still an active user.
pub fn lists_any_of(text: &[u8], users: &Users) -> bool {
    let mut members = lines(text)
        .filter_map(|line| record::Group::parse(line).ok())
        .flat_map(|group| group.members);
    members.any(|member| {
        users.position_of_name(member).is_some_and(|at| !users.winners[at].is_disabled)
    })
}

/// Duplicates are settled as those of users are.
fn settle(mut groups: Vec<Group>, policy: &Policy<'_>, progress: &dyn Progress) -> Vec<Group> {
    groups.sort_unstable_by(|a, b| (&a.name, a.gid, &a.origin).cmp(&(&b.name, b.gid, &b.origin)));
    groups.dedup_by(|a, b| a.origin == b.origin);
    let (mut winners, mut by_gid) = (Vec::<Group>::new(), HashMap::new());
    for group in groups {
        let verdict = policy
            .check_name(&group.name, SYSTEM_GROUPS)
            .and_then(|()| policy.check_id("gid", group.gid, &group.name));
        let by_name =
            winners.last().filter(|last| last.name == group.name).map(|last| ("name", last));
        let rival = by_name.or(by_gid.get(&group.gid).map(|&at: &usize| ("gid", &winners[at])));
        let duplicate = |(shared, winner): (_, &Group)| {
            format!("duplicate {shared}; {} wins", label("group", &winner.name, &winner.origin))
        };
        match verdict.err().or(rival.map(duplicate)) {
            Some(fault) => progress
                .warn(&format!("skipped {}: {fault}", label("group", &group.name, &group.origin))),
            None => {
                by_gid.insert(group.gid, winners.len());
                winners.push(group);
            }
        }
    }
    winners
}

fn own_members<'a>(
    groups: &'a [Group],
    users: &'a Users,
    departed: &mut Names,
    progress: &dyn Progress,
) -> Vec<Members<'a>> {
    let active = |at: usize| {
        Some(&users.winners[at]).filter(|user| !user.is_disabled).map(|user| &*user.name)
    };
    let by_origin: HashMap<_, _> =
        groups.iter().enumerate().map(|(at, group)| (&*group.origin, at)).collect();
    let mut still_listed = Names::new();
    let mut resolve = |group: &'a Group| {
        let mut members = Members::default();
        for member in &group.members {
            match member {
                Member::Entry(origin) => match users.position_of_entry(origin) {
                    Some(at) => members.names.extend(active(at)),
                    None => members.groups.extend(by_origin.get(&**origin)),
                },
                Member::Name(name) => match users.position_of_name(name) {
                    Some(at) => members.names.extend(active(at)),
                    None if departed.contains(&**name) => drop(still_listed.insert(name.to_vec())),
                    None if users.has_lost(name) => {}
                    // Not a directory user, but perhaps a local one.
                    None => match name_fault(name) {
                        None => members.names.push(name),
                        Some(fault) => progress.warn(&format!(
                            "dropped the member \"{}\" of {}: the name {fault}",
                            Escaped(name),
                            label("group", &group.name, &group.origin)
                        )),
                    },
                },
            }
        }
        members
    };
    let mut own: Vec<_> = groups.iter().map(&mut resolve).collect();
    *departed = still_listed;

    let by_sid: HashMap<_, _> = groups
        .iter()
        .enumerate()
        .filter_map(|(at, group)| Some((group.sid.as_ref()?, at)))
        .collect();
    for (at, user) in users.winners.iter().enumerate() {
        if let Some(&group) = user.primary_group.as_ref().and_then(|sid| by_sid.get(sid)) {
            own[group].names.extend(active(at));
        }
    }
    own
}
