//! The order in which one set of texts replaces another, and the lock under which it does.
//!
//! While passwd lacks a name, that name's keys open a local account of the same name. So a user
//! has to be in passwd from before her keys come until after they have gone.

use std::borrow::Cow;
use std::sync::{Mutex, MutexGuard, PoisonError};

use foldhash::{HashMap, HashSet};
use nsscache_common::Map;
use nsscache_common::record::{claimed_name, lines};

use crate::Texts;

/// Every map, in the order in which they are written. They are removed in the reverse.
pub fn write_order() -> [Map; Map::ALL.len()] {
    let mut maps = Map::ALL;
    maps.sort_by_key(|map| map.about().write_order);
    maps
}

/// The writes that lead from `old` to `new`. sshkey can come twice, and an unchanged map not at all.
pub fn steps<'a>(old: impl Fn(Map) -> Option<&'a [u8]>, new: &Texts) -> Vec<(Map, Cow<'_, [u8]>)> {
    let early_keys = early_keys(&old, new);
    let is_due = |map, text: &[u8]| match &early_keys {
        Some(keys) if map == Map::Sshkey => **keys != *text,
        _ => old(map) != Some(text),
    };
    let due = write_order().into_iter().filter_map(|map| Some((map, new.get(&map)?)));
    let due = due.filter(|&(map, text)| is_due(map, text));
    let due: Vec<_> = due.map(|(map, text)| (map, text[..].into())).collect();
    early_keys.map(|keys| (Map::Sshkey, keys)).into_iter().chain(due).collect()
}

/// The keys to write first if a user with keys is about to leave passwd, or her name to get another
/// uid. They are the new keys, without those that passwd is not ready for.
fn early_keys<'a>(old: impl Fn(Map) -> Option<&'a [u8]>, new: &Texts) -> Option<Cow<'_, [u8]>> {
    let (old_keys, new_keys) = (old(Map::Sshkey)?, new.get(&Map::Sshkey)?);
    let (old_passwd, new_passwd) = (old(Map::Passwd)?, new.get(&Map::Passwd)?);
    if old_passwd == new_passwd || old_keys == new_keys {
        return None;
    }
    let [before, after] = differing_lines(old_passwd, new_passwd).map(uids);
    let differs = |(name, uid): &(&&[u8], &Option<u32>)| {
        [&before, &after].iter().any(|it| it.get(**name) != Some(uid))
    };
    let moving: HashSet<_> =
        before.iter().chain(&after).filter(differs).map(|(name, _)| *name).collect();
    let is_moving = |line: &&[u8]| moving.contains(claimed_name(line));
    let [old_lines, new_lines] =
        [old_keys, new_keys].map(|keys| lines(keys).filter(is_moving).collect::<HashSet<_>>());
    // A line that both texts have is right for the old account and the new.
    let has_to_go =
        |line: &&[u8]| before.contains_key(claimed_name(line)) && !new_lines.contains(line);
    let has_to_wait = |line: &&[u8]| {
        is_moving(line) && after.contains_key(claimed_name(line)) && !old_lines.contains(line)
    };
    let kept = || match new_lines.iter().any(has_to_wait) {
        true => Vec::from_iter(lines(new_keys).filter(|it| !has_to_wait(it))).concat().into(),
        false => new_keys[..].into(),
    };
    old_lines.iter().any(has_to_go).then(kept)
}

/// Each text without the lines that both start with, and those that both end with.
fn differing_lines<'a>(old: &'a [u8], new: &'a [u8]) -> [&'a [u8]; 2] {
    let same = |(old, new): (&[u8], &[u8])| (old == new).then_some(old.len());
    let start = lines(old).zip(lines(new)).map_while(same).sum();
    let [old, new] = [old, new].map(|text| &text[start..]);
    let backwards = |text: &'a [u8]| text.split_inclusive(|&byte| byte == b'\n').rev();
    let end: usize = backwards(old).zip(backwards(new)).map_while(same).sum();
    [old, new].map(|text| &text[..text.len() - end])
}

/// A faulty line has no uid, but still makes the key command see a directory user.
fn uids(passwd: &[u8]) -> HashMap<&[u8], Option<u32>> {
    let uid = |line| Map::Passwd.keys(line).ok()?.id;
    lines(passwd).map(|line| (claimed_name(line), uid(line))).collect()
}

/// A writer holds it while it puts a generation in place, and a service takes it before it exits.
#[derive(Default)]
pub struct WriteLock(Mutex<()>);

impl WriteLock {
    pub fn hold(&self) -> MutexGuard<'_, ()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests;
