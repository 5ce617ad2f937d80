//! What becomes of one reading of the directory: judge, guard, write.

use std::collections::BTreeMap;
use std::mem;

use anyhow::{Context, Result, bail};
use nsscache_common::Map;
use nsscache_generation::{Change, Destination, Guard, Held, LEDGER, Loss, Texts, WRITING};

use crate::config::Config;
use crate::judge::{Judge, Judged};
use crate::past::Past;
use crate::{Progress, Reading, Recent};

pub struct Run<'a> {
    pub config: &'a Config,
    pub maps: &'a [Map],
    /// This machine's `/etc/passwd` and `/etc/group`.
    pub local: &'a Texts,
    pub force_write: bool,
    /// So many may go from each map, whatever share of it they are.
    pub allow_removed: usize,
    pub dry_run: bool,
    pub progress: &'a dyn Progress,
}

impl Run<'_> {
    /// `own` is this machine. One of the `others` that is out of reach fails the run, but does not
    /// hold up the rest. Gives how many entries of each map were skipped.
    pub fn sync(
        &self,
        Reading { mut directory, read_at }: Reading,
        recent: &mut Recent,
        own: &mut dyn Destination,
        others: &mut [&mut dyn Destination],
    ) -> Result<BTreeMap<Map, usize>> {
        let &Self { config, maps, local, dry_run, progress, .. } = self;
        let hints = mem::take(&mut directory.hints);

        let in_others: Vec<_> = others.iter_mut().map(|other| other.read()).collect();
        let in_own = own.read()?;
        let past = Past { others: in_others.iter().flatten().collect(), own: &in_own };
        let mut judged = Judge { config, maps, local, progress }.judge(directory, &past)?;
        judged.generation.read_at = read_at;
        // A first ledger that is blind to what is published would outrank that from then on.
        if in_others.iter().any(Result::is_err) && !in_own.state.contains_key(LEDGER) {
            judged.generation.ledger = None;
        }

        let guard = self.guard(hints, &mut judged)?;
        let trimmed = Vec::from_iter(judged.trimmed.keys().copied());
        judged.generation.texts.append(&mut judged.trimmed);
        let change = |(&map, text)| Change::between(map, past.text(map), Vec::as_slice(text));
        let changes: Vec<_> = judged.generation.texts.iter().map(change).collect();
        if dry_run {
            progress.changed(&changes);
        }
        let shrinkage = Recent::measure(&guard, &changes);
        if !self.force_write {
            let synced = changes.iter().filter(|change| maps.contains(&change.map));
            check(&guard, &judged, synced, &past)?;
            guard.check(recent.losses(&shrinkage, &changes))?;
        }

        let _writing = WRITING.lock();
        own.write(&in_own, &judged.generation, &|_| Ok(()), dry_run)?;
        if !dry_run {
            // What the operator has let through counts no further.
            if !self.force_write && self.allow_removed == 0 {
                recent.note(shrinkage);
            }
            progress.changed(&changes);
        }
        // Publishing and indexing each take as much memory again.
        drop(changes);
        drop(in_own);
        let Judged { generation: mut new, skipped, .. } = judged;
        new.texts.retain(|map, _| !trimmed.contains(map));
        let recheck =
            |held: &Held| if self.force_write { Ok(()) } else { guard.check_all(held, &new.texts) };
        let write = |(other, held): (&mut &mut dyn Destination, Result<Held>)| {
            other.write(&held?, &new, &recheck, dry_run)
        };
        let published: Vec<_> = others.iter_mut().zip(in_others).map(write).collect();
        let published = published.into_iter().collect::<Result<()>>();
        if dry_run {
            return published.map(|()| skipped);
        }
        drop(new);
        published
            .context("the files are written, but not published")
            .and(own.finish())
            .map(|()| skipped)
    }

    fn guard(&self, hints: BTreeMap<Map, String>, judged: &mut Judged) -> Result<Guard> {
        let mut percents = BTreeMap::new();
        for map in Map::ALL {
            let percent = self.config.settings(map).number("max_removed_percent")?;
            percents.extend(percent.map(|percent| (map, percent)));
        }
        let shut_out = mem::take(&mut judged.shut_out);
        Ok(Guard { percents, allow_removed: self.allow_removed, hints, shut_out })
    }
}

/// Each of `changes` is from the first text that the destinations have of its map.
fn check<'a>(
    guard: &Guard,
    judged: &Judged,
    changes: impl Iterator<Item = &'a Change<'a>> + Clone,
    past: &Past<'_>,
) -> Result<()> {
    if let Some(objection) = &judged.objection {
        bail!("refused: {objection}; --force-write allows that");
    }
    let unwritten = judged.unwritten_passwd.as_deref();
    let unwritten = unwritten.map(|new| Change::between(Map::Passwd, past.text(Map::Passwd), new));
    let mut losses = Vec::new();
    let mut add = |change: &Change<'_>| {
        let (map, is_first) = (change.map, past.leader(change.map).is_none());
        // Where an error page has taken a map's place, the ledger still knows how long it was.
        let served = judged.served_before.get(&map).filter(|_| !is_first && change.before == 0);
        losses.extend(served.map(|&before| Loss::between_counts(map, before, change.after)));
        losses.extend(guard.losses(change, is_first));
    };
    unwritten.iter().for_each(&mut add);
    changes.clone().for_each(add);

    // A destination can hold another text than the first, or a map that is no longer synced.
    let new = &judged.generation.texts;
    for (held, map) in past.all().into_iter().flat_map(|held| Map::ALL.map(|map| (held, map))) {
        let is_synced = changes.clone().any(|change| change.map == map);
        let is_judged = match (held.text(map), new.get(&map)) {
            // What is published already has been let through.
            (Some(text), Some(new)) if is_synced => [text, new].contains(&past.text(map)),
            (None, _) => !held.counts.contains_key(&map),
            (Some(_), _) => !held.is_replaced_whole,
        };
        if !is_judged {
            losses.extend(guard.losses_in(held, map, new));
        }
    }
    guard.check(losses)
}
