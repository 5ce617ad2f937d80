//! The subuid and subgid maps: ranges that the directory has, or that are allotted here.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::{Group, Record, Subid};
use nsscache_generation::named_lines;

use super::Inputs;
use crate::Progress;
use crate::config::Settings;
use crate::resolve::ledger::{Ledger, Ranges};
use crate::source::directory::{Directory, Member, User, valid_id};
use crate::summary::Summary;

/// FreeIPA's, far above where `useradd` allots.
const START: u32 = 1 << 31;
const COUNT: u32 = 65_536;

/// NFS's nobody, and the id that is none, come after it.
const END: u32 = u32::MAX - 1;

pub fn is_allotted(settings: &Settings<'_>) -> bool {
    matches!(settings.map, Map::Subuid | Map::Subgid) && !settings.has_own_ldap_search()
}

pub(super) fn render(
    map: Map,
    inputs: &Inputs<'_>,
    (directory, ledger, groups): (&Directory, &mut Ledger, &[u8]),
    progress: &dyn Progress,
) -> Result<Vec<u8>> {
    let (settings, mut summary) = (inputs.rules[0].config.settings(map), Summary::of("user"));
    let of_users = inputs
        .users
        .accepted
        .iter()
        .flat_map(|user| [user.claim.id, user.gid])
        .filter_map(valid_id);
    let holders = ledger.users.holders.iter().chain(&ledger.groups.holders);
    let used: BTreeSet<_> = of_users.chain(holders.filter_map(|holder| holder.id)).collect();
    let old =
        named_lines(map, inputs.previous.text(map)).filter_map(|(_, line)| Subid::parse(line).ok());
    let mut owned = if is_allotted(&settings) {
        // The map stands in for a ledger that was lost.
        let uids = crate::resolve::users::ids_in(inputs.previous.text(Map::Passwd));
        old.for_each(|it| {
            uids.get(it.name)
                .into_iter()
                .for_each(|&(uid, _)| ledger.ranges.keep(uid, it.ids.clone()))
        });
        let wanting = wanting(inputs, &settings, groups, progress);
        allot(&wanting, &settings, (&mut ledger.ranges, &used), &mut summary)?
    } else {
        of_the_directory(
            map,
            inputs,
            directory,
            old.map(|it| (it.name, it.ids)).collect(),
            &mut summary,
        )
    };
    owned.sort_by_key(|(user, ids)| (&user.claim.name, ids.start));

    let mut text = Vec::new();
    for (User { claim, .. }, ids) in owned {
        if used.range(ids.clone()).next().is_some() {
            summary
                .add("given no subordinate ids, since an account has an id in the range", || {
                    claim.label("user")
                });
        } else if claim.name.iter().all(u8::is_ascii_digit) {
            summary.add("given no subordinate ids, since the name would be read as a uid", || {
                claim.label("user")
            });
        } else {
            text.extend_from_slice(&claim.name);
            writeln!(text, ":{}:{}", ids.start, ids.len())?;
        }
    }
    summary.report(progress);
    Ok(text)
}

/// All users, or those in `subid_group`.
fn wanting<'a>(
    inputs: &Inputs<'a>,
    settings: &Settings<'_>,
    groups: &[u8],
    progress: &dyn Progress,
) -> Vec<&'a User> {
    let all = inputs.users.accepted.iter();
    let Some(name) = settings.get("subid_group") else { return all.collect() };
    let line = named_lines(Map::Group, groups).find(|(found, _)| *found == name.as_bytes());
    // The group may be deleted any day, and that must hold up no other map.
    let Some(group) = line.and_then(|(_, line)| Group::parse(line).ok()) else {
        progress.warn(&format!(
            "{}: there is no group {name:?}, so nobody has subordinate ids",
            settings.place("subid_group")
        ));
        return Vec::new();
    };
    let members: HashSet<_> = group.members.collect();
    all.filter(|user| members.contains(&*user.claim.name) || user.gid == Some(group.gid.into()))
        .collect()
}

fn allot<'a>(
    users: &[&'a User],
    settings: &Settings<'_>,
    (ranges, used): (&mut Ranges, &BTreeSet<u32>),
    summary: &mut Summary,
) -> Result<Vec<(&'a User, Range<u32>)>> {
    let (start, count) = (
        settings.number("subid_start")?.unwrap_or(START),
        settings.number("subid_count")?.unwrap_or(COUNT),
    );
    ensure!(count > 0, "{}: it is 0", settings.place("subid_count"));
    ensure!(
        start >= 100_000,
        "{}: below 100000 are the system's own ids",
        settings.place("subid_start")
    );
    start
        .checked_add(count)
        .with_context(|| format!("{}: no range fits after it", settings.place("subid_start")))?;
    let starts = (start.max(ranges.end())..=END.saturating_sub(count)).step_by(count as usize);
    let mut free = starts
        .map(|start| start..start + count)
        .filter(|ids| used.range(ids.clone()).next().is_none());

    let mut by_uid =
        Vec::from_iter(users.iter().filter_map(|&user| Some((user.claim.valid_id()?, user))));
    by_uid.sort_unstable_by_key(|&(uid, _)| uid);
    for &(uid, user) in by_uid.iter().filter(|(_, user)| user.disabled.is_none()) {
        if ranges.of(uid).is_none() {
            match free.next() {
                Some(ids) => ranges.keep(uid, ids),
                None => summary.add("given no subordinate ids, since none are left; see subid_group and subid_count", || user.claim.label("user")),
            }
        }
    }
    Ok(by_uid.into_iter().filter_map(|(uid, user)| Some((user, ranges.of(uid)?))).collect())
}

/// Of two ranges that overlap, the one that the map has stays.
fn of_the_directory<'a>(
    map: Map,
    inputs: &Inputs<'a>,
    directory: &Directory,
    old: HashSet<(&[u8], Range<u32>)>,
    summary: &mut Summary,
) -> Vec<(&'a User, Range<u32>)> {
    let mut asked = HashMap::default();
    for entry in directory.subids.iter().filter(|entry| entry.map == map) {
        let Some(user) =
            inputs.users.position(Member::Entry(&entry.owner)).map(|at| &inputs.users.accepted[at])
        else {
            continue;
        };
        let ids = valid_id(entry.start)
            .zip(valid_id(entry.count))
            .and_then(|(start, count)| Some(start..start.checked_add(count)?));
        match ids.filter(|ids| !ids.is_empty() && ids.start >= 100_000 && ids.end <= END) {
            Some(ids) => drop(asked.insert((&*user.claim.name, ids), user)),
            None => summary.add("not given a range that is none, or starts below 100000", || {
                user.claim.label("user")
            }),
        }
    }
    let mut asked = Vec::from_iter(asked);
    asked.sort_unstable_by_key(|(line, _)| (!old.contains(line), line.1.start, line.0, line.1.end));
    let (mut taken, mut owned) = (Ranges::default(), Vec::new());
    for (number, ((_, ids), user)) in (0..).zip(asked) {
        taken.keep(number, ids);
        match taken.of(number) {
            Some(ids) => owned.push((user, ids)),
            None => {
                summary.add("not given a range that overlaps another", || user.claim.label("user"))
            }
        }
    }
    owned
}
