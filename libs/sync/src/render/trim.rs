//! Taking ended accounts out of the maps that a run does not make anew. Their keys, hashes and
//! memberships would otherwise go to a local account of that name, or to whoever gets it next.

use anyhow::Result;
use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_common::record::{claimed_name, lines};
use nsscache_generation::Texts;

use super::accounts::with_members;
use super::shadow;
use crate::resolve::{Inputs, Users, ids_in};
use crate::source::directory::Shadow;

/// Those of this machine's texts that the run does not write, but that have to change with passwd.
pub fn maps_left_alone(inputs: &Inputs, users: &Users, shadows: &[Shadow]) -> Result<Texts> {
    let own = &inputs.previous.own;
    let mut others = own.texts.iter().filter(|(map, _)| !inputs.writes(**map)).peekable();
    let before = ids_in(others.peek().and(own.text(Map::Passwd)).unwrap_or_default());
    let has_ended = |name: &[u8]| before.get(name).is_some_and(|it| !users.continues(name, it.0));
    // A group that lists an unknown name does not mean another directory's newcomer.
    let leaves_groups = |name: &[u8]| {
        has_ended(name)
            || (inputs.is_merged() && !before.contains_key(name) && users.named(name).is_some())
    };
    let mut texts = Texts::new();
    for (&map, text) in others {
        // Keys that are not ours to sync may be meant for local accounts.
        let is_orphan = |name: &[u8]| inputs.config.has_map(map) && !before.contains_key(name);
        let trimmed = match map {
            Map::Sshkey => without_lines(text, |name| has_ended(name) || is_orphan(name)),
            Map::Shadow if inputs.config.has_map(map) => with_newcomers(
                without_lines(text, has_ended),
                &shadow::render(inputs, users, shadows)?,
            ),
            Map::Shadow | Map::Host | Map::Subuid | Map::Subgid => without_lines(text, has_ended),
            Map::Group => lines(text).flat_map(|it| without_members(it, leaves_groups)).collect(),
            // Nothing keeps it up to date any more.
            Map::Access => Vec::new(),
            Map::Passwd
            | Map::Gshadow
            | Map::Netgroup
            | Map::Automount
            | Map::Sudoers
            | Map::Origin
            | Map::Shutout
            | Map::Names
            | Map::Identity => continue,
        };
        texts.extend((trimmed != *text).then_some((map, trimmed.into())));
    }
    Ok(texts)
}

/// The text for a map that cannot be made anew.
pub fn old_text(inputs: &Inputs<'_>, users: &Users<'_>, map: Map) -> Vec<u8> {
    let is_of_users = matches!(map, Map::Subuid | Map::Subgid);
    without_lines(inputs.previous.text(map), |name| is_of_users && users.named(name).is_none())
}

/// pam_unix refuses a user who has the password `x` and no shadow line. `fresh` has one for each.
fn with_newcomers(shadow: Vec<u8>, fresh: &[u8]) -> Vec<u8> {
    let known: HashSet<_> = lines(&shadow).map(claimed_name).collect();
    let added = without_lines(fresh, |name| known.contains(name));
    if added.is_empty() {
        return shadow;
    }
    let mut all: Vec<_> = lines(&shadow).chain(lines(&added)).collect();
    all.sort_by_key(|line| claimed_name(line));
    all.iter().flat_map(|line| [line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat()).collect()
}

fn without_lines(text: &[u8], goes: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    lines(text).filter(|line| !goes(claimed_name(line))).collect::<Vec<_>>().concat()
}

/// A line that loses no member stays byte for byte.
fn without_members(line: &[u8], goes: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    let loses_some = Map::Group.keys(line).is_ok_and(|mut keys| keys.members.any(&goes));
    loses_some.then(|| with_members(line, |it| !goes(it))).flatten().unwrap_or_else(|| line.into())
}
