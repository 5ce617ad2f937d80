//! The guards for each directory by itself. A small one could otherwise vanish within what a large
//! one may lose, and a large one's refusal would hold up the others.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use anyhow::{Result, anyhow, bail};
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_common::record::{Group, Record};
use nsscache_generation::{Change, Guard, Loss, named_lines};

use crate::guard::history::Shrinkage;
use crate::render::{Judge, Judged, subids};
use crate::resolve::ledger::{AccountTable, Ledger};
use crate::resolve::merge::{DirectoryRules, HolderDirectories, rank_of};
use crate::resolve::previous::PreviousState;
use crate::source::directory::Directory;
use crate::{LossHistory, Progress, Run};

/// What the directories have been allowed to lose.
#[derive(Default)]
pub struct Passed {
    pub removed: BTreeMap<Map, usize>,
    pub shrinkage: Vec<Shrinkage>,
}

/// Judges again without each directory that is refused, until the rest pass.
pub fn judge(
    run: &Run<'_>,
    directories: Vec<Result<Directory>>,
    history: &LossHistory,
    previous: &PreviousState<'_>,
) -> Result<(Judged, Passed)> {
    let rules = DirectoryRules::of_all(run.config)?;
    let (mut directories, before) = (directories, Ledger::gather(&previous.all())?);
    loop {
        let failure = |(own, it): (&DirectoryRules<'_>, &Result<Directory>)| {
            Some(format!(
                "the directory {} keeps its last good entries: {:#}",
                own.name,
                it.as_ref().err()?
            ))
        };
        let mut failures: Vec<_> = rules.iter().zip(&directories).filter_map(failure).collect();
        if failures.len() == rules.len() {
            bail!(failures.join("; "));
        }
        let heard = Heard::default();
        let usable = directories.iter().map(|it| it.as_ref().ok().cloned()).collect();
        let judged = Judge { progress: &heard, ..run.judge() }.judge(usable, previous);
        let mut judged = judged.map_err(|error| {
            anyhow!(
                failures
                    .iter()
                    .cloned()
                    .chain([format!("{error:#}")])
                    .collect::<Vec<_>>()
                    .join("; ")
            )
        })?;
        let after = Ledger::parse(judged.generation.ledger.as_deref().unwrap_or_default())?;
        let shares = Shares {
            run,
            previous,
            rules: &rules,
            judged: &judged,
            ranks: [&before, &after]
                .map(|it| [&it.users, &it.groups].map(|table| ranks(&rules, table, previous))),
        };

        let (mut passed, mut refusals) = (Passed::default(), Vec::new());
        for (own, directory) in rules.iter().zip(&directories) {
            let Ok(directory) = directory else { continue };
            refusals.extend(
                shares.check(own, directory, history, &mut passed).err().map(|it| (own, it)),
            );
        }
        // A dry run shows who would go.
        if run.dry_run {
            failures.extend(
                refusals.drain(..).map(|(own, why)| format!("the directory {}: {why:#}", own.name)),
            );
        }
        if refusals.is_empty() {
            heard
                .0
                .into_inner()
                .unwrap_or_else(PoisonError::into_inner)
                .iter()
                .for_each(|it| run.progress.warn(it));
            judged.objections.clear();
            judged.failures.splice(..0, failures);
            return Ok((judged, passed));
        }
        refusals.into_iter().for_each(|(own, why)| directories[usize::from(own.rank)] = Err(why));
    }
}

/// The warnings of an attempt that may not count.
#[derive(Default)]
struct Heard(Mutex<Vec<String>>);

impl Progress for Heard {
    fn fetched(&self, _: Map, _: usize) {}

    fn warn(&self, message: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(message.into());
    }

    fn changed(&self, _: &[Change<'_>]) {}
}

type Ranks<'a> = HashMap<&'a [u8], u8>;

fn ranks<'a>(
    rules: &[DirectoryRules<'_>],
    table: &'a AccountTable,
    previous: &PreviousState<'a>,
) -> Ranks<'a> {
    let holders = HolderDirectories::new(table, previous);
    let rank = |holder| rank_of(rules, holders.directory(holder)?);
    table.holders.iter().filter_map(|it| Some((&*it.name, rank(it)?))).collect()
}

struct Shares<'a> {
    run: &'a Run<'a>,
    previous: &'a PreviousState<'a>,
    rules: &'a [DirectoryRules<'a>],
    judged: &'a Judged,
    /// Before and after; of users and of groups.
    ranks: [[Ranks<'a>; 2]; 2],
}

impl Shares<'_> {
    /// `when` is 0 for the ranks before, and 1 for those after.
    fn rank(&self, when: usize, map: Map, name: &[u8]) -> Option<u8> {
        let kind = usize::from(map == Map::Group);
        [when, 1].iter().find_map(|&when| self.ranks[when][kind].get(name).copied())
    }

    /// What a group's line has from `own`. Members who have joined count for their own directory.
    fn group_line(&self, own: &DirectoryRules<'_>, when: usize, line: &[u8]) -> Option<Vec<u8>> {
        let Group { name, password, gid, members } = Group::parse(line).ok()?;
        let owner = self.rank(when, Map::Group, name)?;
        let giver = |member: &[u8]| {
            let rank = self.rank(when, Map::Passwd, member);
            rank.filter(|&rank| self.rules[usize::from(rank)].may_join(name)).unwrap_or(owner)
        };
        (owner == own.rank || own.may_join(name)).then(|| {
            let members = Vec::from_iter(members.filter(|it| giver(it) == own.rank)).join(&b',');
            [name, b":", password, format!(":{gid}:").as_bytes(), &members, b"\n"].concat()
        })
    }

    fn check(
        &self,
        own: &DirectoryRules<'_>,
        fetched: &Directory,
        history: &LossHistory,
        passed: &mut Passed,
    ) -> Result<()> {
        let Self { run, previous, judged, .. } = self;
        let guard = Guard {
            shut_out: judged.shut_out.clone(),
            ..run.guard(own.config, fetched.hints.clone())?
        };
        let unwritten = judged.unwritten_passwd.iter().map(|text| (&Map::Passwd, text));
        let share = |(&map, new): (&Map, &Vec<u8>)| {
            let is_by_name =
                map.about().is_of_accounts || subids::is_allotted(&run.config.settings(map));
            let texts = [(previous.text(map), 0), (&**new, 1)].map(|(text, when)| {
                let mut its = Vec::new();
                for (name, line) in named_lines(map, text) {
                    let rank = if is_by_name { self.rank(when, map, name) } else { Some(0) };
                    if map == Map::Group {
                        its.extend(self.group_line(own, when, line).unwrap_or_default());
                    } else if rank == Some(own.rank) {
                        its.extend_from_slice(line);
                    }
                }
                its
            });
            (map, texts)
        };
        let texts: Vec<_> = judged.generation.texts.iter().chain(unwritten).map(share).collect();
        let changes: Vec<_> =
            texts.iter().map(|(map, [old, new])| Change::between(*map, old, new)).collect();

        let mut losses = Vec::new();
        for change in &changes {
            // The site's own terms may well leave a small directory with nothing.
            let has_any = if change.map == Map::Group {
                !fetched.groups.is_empty() || !fetched.contributions.is_empty()
            } else {
                !fetched.users.is_empty()
            };
            let may_be_empty = has_any || !own.config.has_map(change.map);
            let found = guard.losses(change, false).into_iter();
            losses
                .extend(found.map(|loss| if may_be_empty { loss.even_to_nothing() } else { loss }));
        }
        for change in &changes {
            let most =
                losses.iter().filter(|loss| loss.map() == change.map).map(Loss::removed).max();
            *passed.removed.entry(change.map).or_default() += most.unwrap_or_default();
        }
        let shrinkage = LossHistory::measure(&guard, &changes, Some(own.name));
        losses.extend(history.losses(&shrinkage, &changes));
        passed.shrinkage.extend(shrinkage);
        if run.force_write {
            return Ok(());
        }
        judged.check_objection(own.rank)?;
        guard.check(losses)
    }
}
