//! One run of the sync: fetch, judge, guard, write.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anyhow::{Context, Result, ensure};
use nsscache_common::Map;
use nsscache_generation::{Change, Destination, Guard, Held};

use crate::config::Config;
use crate::judge::{Judged, judge};
use crate::past::Past;
use crate::{Progress, source};

/// Held while the destinations are written, so that a stop by signal can wait for the end of that.
pub static WRITING: Mutex<()> = Mutex::new(());

pub struct Run<'a> {
    pub config: &'a Config,
    pub maps: &'a [Map],
    pub force_write: bool,
    pub dry_run: bool,
    pub progress: &'a dyn Progress,
}

impl Run<'_> {
    /// `own` is this machine. One of the `others` that is out of reach fails the run, but does not
    /// hold up the rest.
    pub fn sync(
        &self,
        own: &mut dyn Destination,
        others: &mut [&mut dyn Destination],
    ) -> Result<()> {
        let mut directory = source::fetch(self.config, self.maps, self.progress)?;
        let hints = std::mem::take(&mut directory.hints);

        let in_others: Vec<_> = others.iter_mut().map(|other| other.read()).collect();
        let in_own = own.read()?;
        let past = Past(in_others.iter().flatten().chain([&in_own]).collect());
        let judged = judge(directory, self.config, self.maps, &past, self.progress)?;

        let new = &judged.generation;
        let change = |(&map, text)| {
            Change::between(map, past.text(map).unwrap_or_default(), Vec::as_slice(text))
        };
        let changes: Vec<_> = new.texts.iter().map(change).collect();
        if self.dry_run {
            self.progress.changed(&changes);
        }
        if !self.force_write {
            self.guard(&judged, &changes, &past, hints)?;
        }

        let _writing = WRITING.lock();
        own.write(&in_own, new, self.dry_run)?;
        if !self.dry_run {
            self.progress.changed(&changes);
        }
        // Publishing and indexing each take as much memory again.
        drop(changes);
        drop(in_own);
        let write = |(other, held): (&mut &mut dyn Destination, Result<Held>)| {
            other.write(&held?, new, self.dry_run)
        };
        let published = others.iter_mut().zip(in_others).map(write).fold(Ok(()), Result::and);
        if self.dry_run {
            return published;
        }
        drop(judged);
        published.context("the files are written, but not published").and(own.finish())
    }

    fn guard(
        &self,
        judged: &Judged,
        changes: &[Change<'_>],
        past: &Past<'_>,
        hints: BTreeMap<Map, String>,
    ) -> Result<()> {
        let mut guard = Guard { hints, ..Guard::default() };
        for map in Map::ALL {
            let percent = self.config.settings(map).number("max_removed_percent")?;
            guard.percents.extend(percent.map(|percent| (map, percent)));
        }
        if let Some(passwd) = &judged.unwritten_passwd {
            guard.check(&Change::between(Map::Passwd, past.passwd(), passwd).loss())?;
        }
        changes.iter().try_for_each(|change| guard.check(&change.loss()))?;

        // The changes are from the first text of each map, and a destination may hold another.
        let new = &judged.generation.texts;
        for (held, map) in past.0.iter().flat_map(|held| Map::ALL.map(|map| (held, map))) {
            let (first, new_text) = (past.text(map), new.get(&map).map(Vec::as_slice));
            let is_judged =
                new_text.is_some() && held.text(map).is_some_and(|it| Some(it) == first);
            // What is published already has been let through.
            let is_published = new_text.is_some() && first == new_text && held.text(map).is_some();
            if !is_judged && !is_published && (held.text(map).is_some() || !held.counts.is_empty())
            {
                held.loss(map, new).map_or(Ok(()), |loss| guard.check(&loss))?;
            }
        }
        ensure!(
            !judged.hides_members,
            "refused: the server tells no group's members, or not every group's, and the groups had some; --force-write allows that"
        );
        Ok(())
    }
}
