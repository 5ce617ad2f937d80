//! What becomes of one reading of the directory: judge, guard, write.

use std::collections::BTreeMap;
use std::mem;

use anyhow::{Context, Result, anyhow};
use nsscache_common::Map;
use nsscache_generation::{Change, Contents, Destination, Guard, Loss, Texts, WriteLock};

use crate::config::Config;
use crate::guard::shares::{self, Passed};
use crate::render::{Judge, Judged, Visudo};
use crate::resolve::previous::PreviousState;
use crate::{LossHistory, Progress, Snapshot};

pub struct Run<'a> {
    pub config: &'a Config,
    pub maps: &'a [Map],
    /// This machine's `/etc/passwd` and `/etc/group`.
    pub local: &'a Texts,
    pub force_write: bool,
    /// So many may go from each map, whatever share of it they are.
    pub allow_removed: usize,
    pub dry_run: bool,
    pub visudo: Visudo<'a>,
    pub progress: &'a dyn Progress,
    /// Contents from the first write to the end of the run.
    pub write_lock: &'a WriteLock,
}

/// A run that has written its maps.
pub struct Synced {
    /// How many entries of each map were skipped.
    pub skipped: BTreeMap<Map, usize>,
    /// Why a directory or a map is still as it was.
    pub failure: Option<anyhow::Error>,
}

impl Run<'_> {
    /// `own` is this machine. One of the `others` that is out of reach fails the run, but does not
    /// hold up the rest.
    pub fn sync(
        &self,
        Snapshot { mut directories, read_at }: Snapshot,
        history: &mut LossHistory,
        own: &mut dyn Destination,
        others: &mut [&mut dyn Destination],
    ) -> Result<Synced> {
        let &Self { config, maps, dry_run, progress, .. } = self;
        let hints =
            directories.iter().flatten().next().map(|it| it.hints.clone()).unwrap_or_default();

        let in_others: Vec<_> = others.iter_mut().map(|other| other.read()).collect();
        let in_own = own.read()?;
        let previous = PreviousState { others: in_others.iter().flatten().collect(), own: &in_own };
        let (mut judged, passed) = if config.merged.is_empty() {
            (self.judge().judge(vec![directories.pop().transpose()?], &previous)?, None)
        } else {
            shares::judge(self, directories, history, &previous)
                .map(|(it, passed)| (it, Some(passed)))?
        };
        let failure = (!judged.failures.is_empty()).then(|| anyhow!(judged.failures.join("; ")));
        // What is kept is no fresher than it was.
        let last_whole = previous.all().iter().filter_map(|contents| contents.read_at).max();
        judged.generation.read_at = last_whole.filter(|_| failure.is_some()).unwrap_or(read_at);
        // A first ledger that is blind to what is published would outrank that from then on.
        if in_others.iter().any(Result::is_err) && in_own.ledger.is_none() {
            judged.generation.ledger = None;
        }

        let mut guard =
            Guard { shut_out: mem::take(&mut judged.shut_out), ..self.guard(config, hints)? };
        let trimmed = Vec::from_iter(judged.trimmed.keys().copied());
        judged.generation.texts.append(&mut judged.trimmed);
        let change = |(&map, text)| Change::between(map, previous.text(map), Vec::as_slice(text));
        let changes: Vec<_> = judged.generation.texts.iter().map(change).collect();
        if dry_run {
            progress.changed(&changes);
        }
        let (shrinkage, lately) = match passed {
            Some(Passed { removed, shrinkage }) => {
                guard.passed = removed;
                (shrinkage, Vec::new())
            }
            None => {
                let shrinkage = LossHistory::measure(&guard, &changes, None);
                let lately = history.losses(&shrinkage, &changes);
                (shrinkage, lately)
            }
        };
        if !self.force_write {
            let synced = changes.iter().filter(|change| maps.contains(&change.map));
            check(&guard, &judged, synced, &previous)?;
            guard.check(lately)?;
        }

        let _writing = self.write_lock.hold();
        own.write(&in_own, &judged.generation, &|_| Ok(()), dry_run)?;
        if !dry_run {
            // What the operator has let through counts no further.
            if !self.force_write && self.allow_removed == 0 {
                history.note(shrinkage);
            }
            progress.changed(&changes);
        }
        // Publishing and indexing each take as much memory again.
        drop(changes);
        drop(in_own);
        let Judged { generation: mut new, skipped, .. } = judged;
        new.texts.retain(|map, _| !trimmed.contains(map));
        let recheck = |contents: &Contents| {
            if self.force_write { Ok(()) } else { guard.check_all(contents, &new.texts) }
        };
        let write = |(other, contents): (&mut &mut dyn Destination, Result<Contents>)| {
            other.write(&contents?, &new, &recheck, dry_run)
        };
        let published: Vec<_> = others.iter_mut().zip(in_others).map(write).collect();
        let published = published.into_iter().collect::<Result<()>>();
        if dry_run {
            return published.map(|()| Synced { skipped, failure });
        }
        drop(new);
        published
            .context("the files are written, but not published")
            .and(own.finish())
            .map(|()| Synced { skipped, failure })
    }

    pub(crate) fn judge(&self) -> Judge<'_> {
        let &Self { config, maps, local, visudo, progress, .. } = self;
        Judge { config, maps, local, visudo, progress }
    }

    pub(crate) fn guard(&self, config: &Config, hints: BTreeMap<Map, String>) -> Result<Guard> {
        let mut percents = BTreeMap::new();
        for map in Map::ALL {
            let percent = config.settings(map).number("max_removed_percent")?;
            percents.extend(percent.map(|percent| (map, percent)));
        }
        Ok(Guard { percents, allow_removed: self.allow_removed, hints, ..Guard::default() })
    }
}

/// Each of `changes` is from the first text that the destinations have of its map.
fn check<'a>(
    guard: &Guard,
    judged: &Judged,
    changes: impl Iterator<Item = &'a Change<'a>> + Clone,
    previous: &PreviousState<'_>,
) -> Result<()> {
    judged.check_objection(0)?;
    let unwritten = judged.unwritten_passwd.as_deref();
    let unwritten =
        unwritten.map(|new| Change::between(Map::Passwd, previous.text(Map::Passwd), new));
    let mut losses = Vec::new();
    let mut add = |change: &Change<'_>| {
        let (map, is_first) = (change.map, previous.first_with(change.map).is_none());
        // Where an error page has taken a map's place, the ledger still knows how long it was.
        let served = judged.served_before.get(&map).filter(|_| !is_first && change.before == 0);
        losses.extend(served.map(|&before| Loss::between_counts(map, before, change.after)));
        losses.extend(guard.losses(change, is_first));
    };
    unwritten.iter().for_each(&mut add);
    changes.clone().for_each(add);

    // A destination can hold another text than the first, or a map that is no longer synced.
    let new = &judged.generation.texts;
    for (contents, map) in
        previous.all().into_iter().flat_map(|contents| Map::ALL.map(|map| (contents, map)))
    {
        let is_synced = changes.clone().any(|change| change.map == map);
        let is_judged = match (contents.text(map), new.get(&map)) {
            // What is published already has been let through.
            (Some(text), Some(new)) if is_synced => [text, new].contains(&previous.text(map)),
            (None, _) => !contents.counts.contains_key(&map),
            (Some(_), _) => !contents.is_replaced_whole,
        };
        if !is_judged {
            losses.extend(guard.losses_in(contents, map, new));
        }
    }
    guard.check(losses)
}
