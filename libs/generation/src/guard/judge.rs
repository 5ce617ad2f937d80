//! Which part of a batch is held, given the limits and what earlier runs have held.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use nsscache_common::Map;

use super::batch::{Batch, is_too_many};
use super::history::LossHistory;
use super::holds::{Hold, Holds, Kind, Subject};
use super::report::Held;

/// How much of a map one run may remove, unless the site sets another share.
pub const MAX_REMOVED_PERCENT: f64 = 20.0;

pub type Names = HashSet<Vec<u8>>;

/// What the operator lets through.
#[derive(Clone, Default)]
pub struct Limits {
    /// Whether `--force-write` lets everything through.
    pub is_lifted: bool,
    /// So many may go from each map, whatever share of it they are.
    pub allow_removed: usize,
    /// How much of each map one run may remove, by the name of the directory.
    pub percents: BTreeMap<(String, Map), f64>,
}

#[derive(Clone, Default)]
pub struct Guard {
    pub limits: Limits,
    /// What earlier runs have held, and this one so far.
    pub holds: Holds,
    pub history: LossHistory,
    /// What this run has held.
    pub held: Vec<Held>,
    /// The subjects of which this run has seen something go.
    pub weighed: Vec<Subject>,
}

impl Guard {
    pub fn new(limits: Limits, holds: Holds) -> Self {
        Self { limits, holds, ..Self::default() }
    }

    /// Gives the names that have to keep what they had. An empty batch ends its subject's hold.
    pub fn judge(&mut self, batch: Batch<'_>) -> Names {
        let Batch { subject, entries, gained, .. } = &batch;
        self.weighed.extend((!entries.is_empty()).then(|| subject.clone()));
        let percent = self.limits.percent(subject);
        // Raising the limit lifts a hold too, if the batch is within the new one.
        let earlier = self.holds.0.remove(subject).filter(|hold| hold.percent >= percent);
        let weight = |entries: &[(&[u8], usize)]| entries.iter().map(|it| it.1).sum::<usize>();
        let is_allowed = !batch.needs_force && weight(entries) <= self.limits.allow_removed;
        if self.limits.is_lifted || (is_allowed && !entries.is_empty()) {
            self.history.forget(subject);
            return Names::default();
        }
        let earlier = earlier.map(|hold| hold.names).unwrap_or_default();
        let (mut held, new): (Vec<_>, Vec<_>) =
            entries.iter().partition(|(name, _)| earlier.contains(*name));
        if !batch.needs_force && weight(&held) <= self.limits.allow_removed {
            held.clear();
        }
        let (lost, before) = (weight(&new), if entries.is_empty() { 0 } else { (batch.before)() });
        let rest = before.saturating_sub(weight(&held));
        let lately = self.history.lost_lately(subject);
        let is_slow = lately > 0
            && lost > *gained
            && is_too_many(lately + lost - gained, lately + rest, percent);
        if is_slow {
            self.history.prolong(subject);
        }
        if is_slow || is_too_many(lost, rest, percent) || batch.objection.is_some() {
            held.extend(new);
        } else {
            self.history.record(subject, lost.cast_signed() - gained.cast_signed());
        }
        let names = BTreeSet::from_iter(held.iter().map(|(name, _)| name.to_vec()));
        if !names.is_empty() {
            self.held.push(Held::of(&batch, names.clone(), (weight(&held), before), percent));
        }
        let undecided = batch.undecided.iter().filter(|name| earlier.contains(*name));
        let hold = Hold { percent, names: names.iter().chain(undecided).cloned().collect() };
        self.holds.0.extend((!hold.names.is_empty()).then(|| (subject.clone(), hold)));
        names.into_iter().collect()
    }

    /// Whether an earlier run has held something of this subject.
    pub fn has_hold(&self, subject: &Subject) -> bool {
        self.holds.0.contains_key(subject)
    }

    pub fn holds(&self, subject: &Subject, name: &[u8]) -> bool {
        self.holds.0.get(subject).is_some_and(|hold| hold.names.contains(name))
    }

    /// Fails for too large a loss from a map whose old lines are gone, so that none can be kept.
    pub fn check_counts(&self, map: Map, before: usize, after: usize) -> anyhow::Result<()> {
        let (subject, lost) = (Subject::new("", map, Kind::Gone), before.saturating_sub(after));
        let (name, limits) = (map.name(), &self.limits);
        let is_emptied = map.about().is_basic && after == 0 && before > 0;
        anyhow::ensure!(
            limits.is_lifted || !is_emptied,
            "refused: {name} would be empty; --force-write allows that"
        );
        anyhow::ensure!(
            limits.is_lifted
                || map.about().is_implied
                || map == Map::Sudoers
                || lost <= limits.allow_removed
                || !is_too_many(lost, before, limits.percent(&subject)),
            "refused: {name} would lose {lost} of its {before} entries, whose lines cannot be read \
             to keep them; --allow-removed {lost} lets them go"
        );
        Ok(())
    }
}

impl Limits {
    /// The same share for every map of the first directory.
    pub fn with_percent(self, percent: f64) -> Self {
        Self { percents: Map::ALL.map(|map| ((String::new(), map), percent)).into(), ..self }
    }

    fn percent(&self, Subject { directory, map, .. }: &Subject) -> f64 {
        self.percents.get(&(directory.clone(), *map)).copied().unwrap_or(MAX_REMOVED_PERCENT)
    }
}
