//! A group of her own for each user, which no entry stands for.

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_generation::named_lines;

use crate::config::{ASSIGN_IDS, Settings};
use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{AccountTable, Holder};
use crate::resolve::rules::untagged;
use crate::source::directory::{Claim, Directory, Group, Member, User, lasting_id};
use crate::source::reasons::HAS_LEFT;

/// Starts the origin of each.
const ORIGIN: &[u8] = b"the group of ";

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Off,
    /// Only for a user whose gid is her uid already.
    Hybrid,
    On,
}

fn mode(settings: &Settings<'_>) -> Result<Mode> {
    let key = "private_groups";
    if settings
        .get(key)
        .map_or(settings.get(ASSIGN_IDS).is_some(), |it| it.eq_ignore_ascii_case("hybrid"))
    {
        return Ok(Mode::Hybrid);
    }
    Ok(if settings.switch(key, false)? { Mode::On } else { Mode::Off })
}

pub fn are_wanted(settings: &Settings<'_>) -> Result<bool> {
    Ok(mode(settings)? != Mode::Off)
}

pub fn is_private(group: &Claim) -> bool {
    is_private_origin(&group.origin)
}

pub fn is_private_origin(origin: &[u8]) -> bool {
    untagged(origin).starts_with(ORIGIN)
}

/// Tells the holders of private groups. One that only the map tells of has a user's very name and id.
pub fn private_holders<'a>(
    inputs: &Inputs<'a>,
    table: &AccountTable,
) -> impl Fn(&Holder) -> bool + use<'a> {
    let may_be_any = table.holders.iter().any(|it| it.origin.is_empty())
        && inputs.rules.iter().any(|own| are_wanted(&own.config.user_settings()).unwrap_or(false));
    let users =
        named_lines(Map::Passwd, inputs.previous.text(Map::Passwd)).take_while(|_| may_be_any);
    let uids = HashMap::from_iter(
        users.filter_map(|(name, line)| Some((name, Map::Passwd.keys(line).ok()?.id))),
    );
    move |it| {
        is_private_origin(&it.origin)
            || (it.origin.is_empty() && uids.get(&*it.name) == Some(&it.id))
    }
}

/// Each user's gid becomes her uid, and the group that it was becomes a further one.
pub fn make_primary(settings: &Settings<'_>, directory: &mut Directory) -> Result<()> {
    if mode(settings)? != Mode::On {
        return Ok(());
    }
    let by_gid =
        directory.groups.iter().enumerate().filter_map(|(at, it)| Some((it.claim.id?, at)));
    let by_gid = HashMap::from_iter(by_gid);
    for user in &mut directory.users {
        let old = std::mem::replace(&mut user.gid, user.claim.id);
        if let Some(&at) = old.filter(|_| old != user.gid).and_then(|gid| by_gid.get(&gid)) {
            directory.groups[at].members.push(Member::Entry(&user.claim.origin));
        }
    }
    Ok(())
}

/// `users` are those who are served. A real group with her uid as its gid stands in for hers.
pub fn add_private_groups(
    inputs: &Inputs<'_>,
    users: &[User],
    groups: &mut Vec<Group>,
) -> Result<()> {
    let modes = inputs.by_rank(Map::Passwd, mode)?;
    if modes.iter().all(|&it| it == Mode::Off) {
        return Ok(());
    }
    let taken = HashSet::from_iter(groups.iter().map(|it| it.claim.id));
    for User { claim, gid, disabled, .. } in
        users.iter().filter(|it| modes[usize::from(it.claim.rank)] != Mode::Off)
    {
        if *gid != claim.id || taken.contains(gid) || *disabled == Some(HAS_LEFT) {
            continue;
        }
        let origin = inputs.rules[usize::from(claim.rank)]
            .tagged(&[ORIGIN, untagged(&claim.origin)].concat());
        let lasting_id =
            claim.lasting_id.and_then(|it| lasting_id("private group", &it.to_be_bytes()));
        let claim = Claim {
            origin,
            lasting_id,
            name: claim.name.clone(),
            id: claim.id,
            rank: claim.rank,
            ..Claim::default()
        };
        groups.push(Group { claim, password: b"*".into(), ..Group::default() });
    }
    Ok(())
}
