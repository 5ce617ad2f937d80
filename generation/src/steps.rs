//! The order in which one set of texts replaces another.
//!
//! While passwd lacks a name, that name's keys open a local account of the same name. So a user
//! has to be in passwd from before her keys come until after they have gone.

use std::borrow::Cow;
use std::collections::HashSet;

use nsscache_common::Map;
use nsscache_common::record::{claimed_name, lines};

use crate::Texts;

/// Every map, in the order in which they are written. They are removed in the reverse.
pub fn in_turn() -> [Map; Map::ALL.len()] {
    let mut maps = Map::ALL;
    maps.sort_by_key(|map| map.about().turn);
    maps
}

/// The writes that lead from `old` to `new`. sshkey can come twice, and an unchanged map not at all.
pub fn steps<'a>(old: impl Fn(Map) -> Option<&'a [u8]>, new: &Texts) -> Vec<(Map, Cow<'_, [u8]>)> {
    let early_keys = early_keys(&old, new);
    let is_due = |map, text: &[u8]| match &early_keys {
        Some(keys) if map == Map::Sshkey => keys != text,
        _ => old(map) != Some(text),
    };
    let due = in_turn().into_iter().filter_map(|map| Some((map, new.get(&map)?)));
    let due = due.filter(|&(map, text)| is_due(map, text));
    let due: Vec<_> = due.map(|(map, text)| (map, text.into())).collect();
    early_keys.map(|keys| (Map::Sshkey, keys.into())).into_iter().chain(due).collect()
}

/// If someone with keys is about to leave passwd: the new keys, but for those of newcomers.
fn early_keys<'a>(old: impl Fn(Map) -> Option<&'a [u8]>, new: &Texts) -> Option<Vec<u8>> {
    let (old_keys, new_keys) = (old(Map::Sshkey)?, new.get(&Map::Sshkey)?);
    let (old_passwd, new_passwd) = (old(Map::Passwd)?, new.get(&Map::Passwd)?);
    if old_passwd == new_passwd || old_keys == new_keys {
        return None;
    }
    let (before, after) = (names(old_passwd), names(new_passwd));
    let is_only_in = |one: &HashSet<&[u8]>, other: &HashSet<&[u8]>, line: &[u8]| {
        one.contains(claimed_name(line)) && !other.contains(claimed_name(line))
    };
    lines(old_keys).any(|line| is_only_in(&before, &after, line)).then(|| {
        let kept = lines(new_keys).filter(|line| !is_only_in(&after, &before, line));
        kept.collect::<Vec<_>>().concat()
    })
}

fn names(passwd: &[u8]) -> HashSet<&[u8]> {
    lines(passwd).map(claimed_name).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is a user with a key. `l` is a local account's, which passwd never has.
    fn texts(users: &str) -> Texts {
        let text = |users: &str, rest: &str| {
            users.chars().flat_map(|user| format!("{user}:{rest}\n").into_bytes()).collect()
        };
        [(Map::Passwd, text(users, "x")), (Map::Sshkey, text(&format!("l{users}"), "key"))].into()
    }

    #[test]
    fn no_step_leaves_a_directory_user_with_keys_and_no_passwd_line() {
        for (old, new, expected) in [
            ("ab", "ab", ""),
            ("a", "ab", "passwd:ab sshkey:lab"),
            ("ab", "a", "sshkey:la passwd:a"),
            ("ab", "ac", "sshkey:la passwd:ac sshkey:lac"),
        ] {
            let (old, new) = (texts(old), texts(new));
            let shown = |(map, text): (Map, Cow<'_, [u8]>)| {
                let users: String = lines(&text).map(|line| char::from(line[0])).collect();
                format!("{}:{users}", map.name())
            };
            let steps = steps(|map| old.get(&map).map(Vec::as_slice), &new);
            assert_eq!(steps.into_iter().map(shown).collect::<Vec<_>>().join(" "), expected);
        }
    }
}
