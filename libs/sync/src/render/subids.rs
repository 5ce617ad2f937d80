//! The subuid and subgid maps: ranges that the directory has, or that are allotted here.

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;

use anyhow::{Result, ensure};
use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::{Group, Record, Subid};
use nsscache_generation::named_lines;

use crate::config::Settings;
use crate::progress::Summary;
use crate::resolve::ledger::{Ledger, Ranges};
use crate::resolve::{Inputs, Users, ids_in};
use crate::source::directory::{Member, Subids, User, valid_id};

/// These are FreeIPA's defaults, far above where `useradd` allots.
const START: u32 = 1 << 31;
const COUNT: u32 = 65_536;

/// Below it are the system's own ids. From the end on are NFS's nobody and the id that is none.
const LOWEST: u32 = 100_000;
const END: u32 = u32::MAX - 1;

type UserRanges<'a> = Vec<(&'a User, Range<u32>)>;

struct Writer<'a> {
    inputs: &'a Inputs<'a>,
    users: &'a Users<'a>,
    settings: Settings<'a>,
    /// The ids of all accounts.
    used: BTreeSet<u32>,
    summary: Summary,
}

pub fn is_allotted(settings: &Settings<'_>) -> bool {
    matches!(settings.map, Map::Subuid | Map::Subgid) && !settings.has_own_ldap_search()
}

/// `groups` is the text of the group map.
pub fn render(
    inputs: &Inputs<'_>,
    users: &Users<'_>,
    map: Map,
    (fetched, groups): (&[Subids], &[u8]),
    ledger: &mut Ledger,
) -> Result<Vec<u8>> {
    let of_users = users.accepted.iter().flat_map(|user| [user.claim.id, user.gid]);
    let holders = ledger.users.holders.iter().chain(&ledger.groups.holders);
    let used = of_users.filter_map(valid_id).chain(holders.filter_map(|it| it.id)).collect();
    let (settings, summary) = (inputs.config.settings(map), Summary::of("user"));
    let mut writer = Writer { inputs, users, settings, used, summary };
    let ranges = match is_allotted(&writer.settings) {
        true => writer.allot(writer.entitled(groups), &mut ledger.ranges)?,
        false => writer.of_the_directory(fetched),
    };
    writer.text(ranges)
}

impl<'a> Writer<'a> {
    fn old_lines(&self) -> impl Iterator<Item = Subid<'a>> + use<'a> {
        let (map, previous) = (self.settings.map, self.inputs.previous);
        named_lines(map, previous.text(map)).filter_map(|(_, line)| Subid::parse(line).ok())
    }

    /// All users, or those in `subid_group`.
    fn entitled(&self, groups: &[u8]) -> Vec<&'a User> {
        let (all, place) = (self.users.accepted.iter(), self.settings.place("subid_group"));
        let Some(name) = self.settings.get("subid_group") else { return all.collect() };
        let line = named_lines(Map::Group, groups).find(|(found, _)| *found == name.as_bytes());
        // The group may be deleted any day, and that must hold up no other map.
        let Some(Group { gid, members, .. }) = line.and_then(|it| Group::parse(it.1).ok()) else {
            let warning =
                format!("{place}: there is no group {name:?}, so nobody has subordinate ids");
            self.inputs.progress.warn(&warning);
            return Vec::new();
        };
        let members: HashSet<_> = members.collect();
        all.filter(|it| members.contains(&*it.claim.name) || it.gid == Some(gid.into())).collect()
    }

    fn allot(&mut self, users: Vec<&'a User>, ranges: &mut Ranges) -> Result<UserRanges<'a>> {
        // The map stands in for a ledger that was lost.
        let ids = ids_in(self.inputs.previous.text(Map::Passwd));
        let old = self.old_lines().filter_map(|it| Some((ids.get(it.name)?.0, it.ids)));
        old.for_each(|(uid, ids)| ranges.keep(uid, ids));

        let (start, count) = start_and_count(&self.settings)?;
        let starts = (start.max(ranges.end())..=END.saturating_sub(count)).step_by(count as usize);
        let mut free = starts.map(|it| it..it + count).filter(|ids| is_free(&self.used, ids));
        let mut by_uid =
            Vec::from_iter(users.iter().filter_map(|&it| Some((it.claim.valid_id()?, it))));
        by_uid.sort_unstable_by_key(|&(uid, _)| uid);
        let cause =
            "given no subordinate ids, since none are left; see subid_group and subid_count";
        for &(uid, user) in &by_uid {
            if user.disabled.is_none() && ranges.of(uid).is_none() {
                match free.next() {
                    Some(ids) => ranges.keep(uid, ids),
                    None => self.summary.add(cause, || user.claim.label("user")),
                }
            }
        }
        Ok(by_uid.into_iter().filter_map(|(uid, user)| Some((user, ranges.of(uid)?))).collect())
    }

    /// Of two ranges that overlap, the one that the map has stays.
    fn of_the_directory(&mut self, fetched: &[Subids]) -> UserRanges<'a> {
        let (map, users, mut asked) = (self.settings.map, self.users, HashMap::default());
        for Subids { owner, start, count, .. } in fetched.iter().filter(|it| it.map == map) {
            let Some(at) = users.position(Member::Entry(owner)) else { continue };
            let (user, ids) = (&users.accepted[at], valid_id(*start).zip(valid_id(*count)));
            let ids = ids.and_then(|(start, count)| Some(start..start.checked_add(count)?));
            match ids.filter(|ids| !ids.is_empty() && ids.start >= LOWEST && ids.end <= END) {
                Some(ids) => asked.extend([((&*user.claim.name, ids), user)]),
                None => self.warn("not given a range that is none, or starts below 100000", user),
            }
        }
        let old: HashSet<_> = self.old_lines().map(|it| (it.name, it.ids)).collect();
        let mut asked = Vec::from_iter(asked);
        asked.sort_unstable_by_key(|(it, _)| (!old.contains(it), it.1.start, it.0, it.1.end));
        let (mut taken, mut given) = (Ranges::default(), Vec::new());
        for (number, ((_, ids), user)) in (0..).zip(asked) {
            taken.keep(number, ids);
            match taken.of(number) {
                Some(ids) => given.push((user, ids)),
                None => self.warn("not given a range that overlaps another", user),
            }
        }
        given
    }

    fn text(mut self, mut ranges: UserRanges<'_>) -> Result<Vec<u8>> {
        ranges.sort_by_key(|(user, ids)| (&user.claim.name, ids.start));
        let mut text = Vec::new();
        for (user, ids) in ranges {
            if !is_free(&self.used, &ids) {
                self.warn(
                    "given no subordinate ids, since an account has an id in the range",
                    user,
                );
            } else if user.claim.name.iter().all(u8::is_ascii_digit) {
                self.warn("given no subordinate ids, since the name would be read as a uid", user);
            } else {
                text.extend_from_slice(&user.claim.name);
                writeln!(text, ":{}:{}", ids.start, ids.len())?;
            }
        }
        self.summary.report(self.inputs.progress);
        Ok(text)
    }

    fn warn(&mut self, cause: &'static str, user: &User) {
        self.summary.add(cause, || user.claim.label("user"));
    }
}

fn is_free(used: &BTreeSet<u32>, ids: &Range<u32>) -> bool {
    used.range(ids.clone()).next().is_none()
}

fn start_and_count(settings: &Settings<'_>) -> Result<(u32, u32)> {
    let start = settings.number("subid_start")?.unwrap_or(START);
    let (count, place) =
        (settings.number("subid_count")?.unwrap_or(COUNT), settings.place("subid_start"));
    ensure!(count > 0, "{}: it is 0", settings.place("subid_count"));
    ensure!(start >= LOWEST, "{place}: below {LOWEST} are the system's own ids");
    ensure!(start.checked_add(count).is_some(), "{place}: no range fits after it");
    Ok((start, count))
}
