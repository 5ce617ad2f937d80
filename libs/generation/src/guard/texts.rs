//! Guarding a whole generation against what a destination holds.

use anyhow::{Result, ensure};
use nsscache_common::Map;
use nsscache_common::clock::day_of;
use nsscache_common::record::{Record, Shadow, Shutout};

use super::accounts::hold_accounts;
use super::members::{hold_members, with_kept};
use super::values::hold_values;
use super::{Facts, Guard, Kind, Names};
use crate::{
    Contents, Destination, Entry, Generation, Text, Texts, Update, count_entries, named_lines,
};

/// How often a run starts anew because another publisher has written first.
const MAX_ATTEMPTS: usize = 4;

/// The users whose shadow lines shut them out at this time.
pub fn locked_in(texts: &Texts, now: u64) -> Names {
    let lines = |map| named_lines(map, texts.get(&map).map_or(&[], AsRef::as_ref));
    let is_locked = |it: &Shadow<'_>| {
        it.password.starts_with(b"!") && it.password.len() > 2
            || it.end().is_some_and(|day| day <= day_of(now))
    };
    let in_shadow = lines(Map::Shadow).filter_map(|it| Shadow::parse(it.1).ok()).filter(is_locked);
    in_shadow.map(|it| it.name.into()).collect()
}

/// The users of a shutout map whose day has come.
pub fn shut_out_in(text: &[u8]) -> impl Iterator<Item = Shutout<'_>> {
    named_lines(Map::Shutout, text)
        .filter_map(|it| Shutout::parse(it.1).ok())
        .filter(|it| it.day == 0)
}

/// The facts of one destination, on top of the caller's.
struct OfDestination<'a> {
    known: &'a dyn Facts,
    current: &'a Contents,
    /// Those who were shut out before, and those who have left passwd and are not held.
    gone: Names,
}

impl Facts for OfDestination<'_> {
    fn is_shut_out(&self, user: &[u8]) -> bool {
        self.gone.contains(user) || self.known.is_shut_out(user)
    }

    fn is_judged(&self, map: Map, old: &Entry<'_>) -> bool {
        self.known.is_judged(map, old)
    }

    fn is_meant(&self, kind: Kind, user: &[u8]) -> bool {
        (kind == Kind::Password && self.current.lacks_hashes) || self.known.is_meant(kind, user)
    }

    fn has_sudo_roles(&self) -> bool {
        self.known.has_sudo_roles()
    }
}

/// Gives the texts that `current` is to get in place of `new`, if anything is held.
pub fn hold_all(
    guard: &mut Guard,
    current: &Contents,
    new: &Texts,
    known: &dyn Facts,
) -> Result<Option<Texts>> {
    check_what_cannot_be_held(guard, current, new, known)?;
    let (old, earlier) = (&|map| current.text(map).unwrap_or_default(), guard.held.len());
    let mut texts = new.clone();
    // A map that the generation lacks counts as emptied, but a site may stop syncing sudo rules.
    let lacking =
        current.texts.keys().filter(|it| current.is_replaced_whole && !new.contains_key(it));
    let lacking = Vec::from_iter(lacking.copied().filter(|&map| map != Map::Sudoers));
    texts.extend(lacking.iter().map(|&map| (map, Text::new())));

    let gone = shut_out_in(old(Map::Shutout)).map(|it| it.name.into()).collect();
    let mut facts = OfDestination { known, current, gone };
    hold_accounts(guard, old, &mut texts, &facts);
    if let Some(passwd) = texts.get(&Map::Passwd) {
        let removed = crate::Change::if_any(Map::Passwd, old(Map::Passwd), passwd).removed;
        facts.gone.extend(removed.iter().map(|user| user.name.into()));
    }
    if let Some(groups) = texts.get_mut(&Map::Group) {
        let kept = hold_members(guard, Map::Group, [old(Map::Group), groups], &facts);
        if !kept.is_empty() {
            *groups = with_kept(Map::Group, groups, &kept).into();
        }
    }
    hold_values(guard, old, &mut texts, &facts);
    texts.retain(|map, text| !text.is_empty() || !lacking.contains(map));
    Ok((guard.held.len() > earlier).then_some(texts))
}

fn check_what_cannot_be_held(
    guard: &Guard,
    current: &Contents,
    new: &Texts,
    known: &dyn Facts,
) -> Result<()> {
    let count = |map| new.get(&map).map(|text| count_entries(map, text));
    for (&map, &before) in &current.counts {
        let after = count(map).or(current.is_replaced_whole.then_some(0));
        // The keys of those who are locked go, however many they are.
        let users =
            new.get(&Map::Passwd).filter(|_| map == Map::Sshkey).map_or(&[][..], AsRef::as_ref);
        let locked = named_lines(Map::Passwd, users).filter(|it| known.is_shut_out(it.0)).count();
        after.map_or(Ok(()), |after| guard.check_counts(map, before, after + locked))?;
    }
    // A first generation holds up no revocation by being refused.
    let is_first = current.texts.is_empty() && current.counts.is_empty();
    let mut basic = [Map::Passwd, Map::Group].into_iter().filter(|_| is_first);
    basic.try_for_each(|map| count(map).map_or(Ok(()), |n| guard.check_counts(map, n.max(1), n)))
}

#[derive(Debug)]
struct Overtaken;

impl std::fmt::Display for Overtaken {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("what other publishers write keeps tripping the guards")
    }
}

/// Writes all of `new` that the guard lets through, to a destination that was found to hold
/// `current`. `report` gets what it holds, and what it is to hold, before each attempt.
pub fn deliver(
    destination: &mut dyn Destination,
    (current, new): (&Contents, &Generation),
    (guard, facts): (&mut Guard, &dyn Facts),
    dry_run: bool,
    report: &mut dyn FnMut(&Contents, &Texts),
) -> Result<()> {
    let (first, mut of_rival) = (guard.clone(), None);
    for attempt in 1.. {
        let current = of_rival.as_ref().unwrap_or(current);
        *guard = first.clone();
        let hold = |guard: &mut Guard, current: &Contents| match facts.has_judged(current) {
            true => Ok(None),
            false => hold_all(guard, current, &new.texts, facts),
        };
        let held = hold(guard, current)?;
        let held = held.map(|texts| Generation { texts, ledger: new.ledger.clone(), ..*new });
        let due = held.as_ref().unwrap_or(new);
        // Held lines may be older than the rival's, so they have to be taken from those.
        let recheck = &|rivals: &Contents| {
            let now = hold(&mut first.clone(), rivals)?;
            ensure!(now.as_ref().unwrap_or(&new.texts) == &due.texts, Overtaken);
            Ok(())
        };
        report(current, &due.texts);
        match destination.write(Update { current, new: due, recheck, dry_run }) {
            Err(error) if error.is::<Overtaken>() && attempt < MAX_ATTEMPTS => {
                of_rival = Some(destination.read()?);
            }
            written => return written,
        }
    }
    Ok(())
}
