//! Taking ended accounts out of the maps that a run leaves alone. Their keys, hashes and memberships
//! would otherwise go to a local account of that name, or to whoever gets the name next.
//! A new account gets its shadow line there.

use foldhash::HashSet;
use nsscache_common::Map;
use nsscache_common::record::{Group, Record, claimed_name, lines};
use nsscache_generation::{Contents, Texts};

use crate::config::Config;
use crate::resolve::previous::PreviousState;
use crate::resolve::users::{Users, ids_in};

/// The texts of `own` that have to change, among those that are not `written`.
pub fn left_alone(own: &Contents, written: &[Map], users: &Users<'_>, config: &Config) -> Texts {
    let mut others = own.texts.iter().filter(|(map, _)| !written.contains(map)).peekable();
    let old_passwd = others.peek().and(own.text(Map::Passwd));
    let before = ids_in(old_passwd.unwrap_or_default());
    let has_ended =
        |name: &[u8]| before.get(name).is_some_and(|&(uid, _)| !users.continues(name, uid));
    // A group that lists an unknown name does not mean another directory's newcomer.
    let is_new_to_a_merge = |name: &[u8]| {
        !config.merged.is_empty() && !before.contains_key(name) && users.named(name).is_some()
    };
    let trim = |(&map, text): (&Map, &Vec<u8>)| {
        // Keys that are not ours to sync may be meant for local accounts.
        let is_orphan = |name: &[u8]| config.has_map(map) && !before.contains_key(name);
        let trimmed = match map {
            Map::Sshkey => without_lines(text, |name| has_ended(name) || is_orphan(name)),
            Map::Shadow | Map::Host | Map::Subuid | Map::Subgid => without_lines(text, has_ended),
            Map::Group => lines(text)
                .flat_map(|line| {
                    without_members(line, |name| has_ended(name) || is_new_to_a_merge(name))
                })
                .collect(),
            Map::Passwd
            | Map::Gshadow
            | Map::Netgroup
            | Map::Automount
            | Map::Sudoers
            | Map::Origin => return None,
        };
        (trimmed != *text).then_some((map, trimmed))
    };
    others.filter_map(trim).collect()
}

/// The old text of a map that cannot be made anew.
pub fn kept(map: Map, previous: &PreviousState<'_>, users: &Users<'_>) -> Vec<u8> {
    let is_of_users = matches!(map, Map::Subuid | Map::Subgid);
    without_lines(previous.text(map), |name| is_of_users && users.named(name).is_none())
}

/// pam_unix refuses a user who has the password `x` and no line. `fresh` has one for every user.
pub fn add_newcomers_shadows(trimmed: &mut Texts, old: &[u8], fresh: &[u8]) {
    let kept = trimmed.get(&Map::Shadow).map_or(old, Vec::as_slice);
    let known: HashSet<_> = lines(kept).map(claimed_name).collect();
    let added = without_lines(fresh, |name| known.contains(name));
    if !added.is_empty() {
        let mut all: Vec<_> = lines(kept).chain(lines(&added)).collect();
        all.sort_by_key(|line| claimed_name(line));
        let ended = |line: &&[u8]| [line.strip_suffix(b"\n").unwrap_or(line), b"\n"].concat();
        trimmed.insert(Map::Shadow, all.iter().flat_map(ended).collect());
    }
}

fn without_lines(text: &[u8], goes: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    lines(text).filter(|line| !goes(claimed_name(line))).collect::<Vec<_>>().concat()
}

fn without_members(line: &[u8], goes: impl Fn(&[u8]) -> bool) -> Vec<u8> {
    match Group::parse(line) {
        Ok(Group { name, password, gid, members }) if members.clone().any(&goes) => {
            let members = members.filter(|member| !goes(member)).collect::<Vec<_>>().join(&b',');
            [name, b":", password, format!(":{gid}:").as_bytes(), &members, b"\n"].concat()
        }
        _ => line.into(),
    }
}
