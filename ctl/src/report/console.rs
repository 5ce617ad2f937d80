//! A sync as the operator sees it: warnings, a running count on a terminal, and the changes.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nsscache_common::Map;
use nsscache_generation::Change;
use nsscache_generation::guard::Held;
use nsscache_generation::history::{Edit, edits_of};
use nsscache_sync::Progress;

use super::changes;
use super::output::{say, warning};
use super::repeats::RepeatFilter;

/// How much is said of the changes.
#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    Nothing,
    Counts,
    Entries,
}

pub struct Console {
    repeats: RepeatFilter,
    bar: ProgressBar,
    detail: Detail,
    audited: Mutex<Vec<String>>,
    written: Mutex<Written>,
}

/// What a run has done to this machine's maps.
#[derive(Default)]
pub struct Written {
    /// It is `None` until they are written, and the inner one if there were none before.
    pub edits: Option<Option<Vec<Edit>>>,
    /// The users whom they have lost, and whether the run's audit line has room for all.
    pub taken_off: Vec<Vec<u8>>,
    pub is_cut_short: bool,
}

impl Console {
    pub fn new(detail: Detail, repeats: RepeatFilter) -> Self {
        let template = "{spinner} fetched {human_pos} entries in {elapsed} {msg}";
        let style = ProgressStyle::with_template(template);
        let bar = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()))
            .with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self { repeats, bar, detail, audited: Mutex::default(), written: Mutex::default() }
    }

    pub fn take_written(&self) -> Written {
        std::mem::take(&mut self.written.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Gives the changes, for the audit trail.
    pub fn finish(self) -> Vec<String> {
        self.audited.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for Console {
    fn fetched(&self, map: Map, entries: usize) {
        if !self.bar.is_hidden() {
            self.bar.set_message(map.name());
            self.bar.inc(entries as u64);
        }
    }

    fn warn(&self, message: &str) {
        if self.repeats.is_new(message) {
            self.bar.suspend(|| warning(message));
        }
    }

    fn tell(&self, message: &str) {
        if self.detail != Detail::Nothing && self.repeats.is_new(message) {
            self.bar.suspend(|| say!("{message}"));
        }
    }

    fn changed(&self, changes: &[Change<'_>]) {
        self.bar.finish_and_clear();
        for change in changes.iter().filter(|_| self.detail != Detail::Nothing) {
            changes::print(change, self.detail == Detail::Entries);
        }
        let (parts, of) =
            (changes::for_audit(changes), |map| changes.iter().filter(move |it| it.map == map));
        let is_first = of(Map::Passwd).any(|it| it.before == 0);
        let shut_out =
            of(Map::Shutout).flat_map(|it| &it.added).filter(|it| it.lines.ends_with(b":\n"));
        let lost = of(Map::Passwd).flat_map(|it| &it.removed).chain(shut_out).filter(|_| !is_first);
        *self.written.lock().unwrap_or_else(PoisonError::into_inner) = Written {
            edits: Some((!is_first).then(|| edits_of(changes))),
            taken_off: BTreeSet::from_iter(lost.map(|it| it.name))
                .into_iter()
                .map(Vec::from)
                .collect(),
            is_cut_short: parts.iter().any(|it| it.ends_with(changes::MORE)),
        };
        self.audited.lock().unwrap_or_else(PoisonError::into_inner).extend(parts);
    }

    fn held(&self, held: &[Held]) {
        held.iter().filter(|_| self.detail == Detail::Entries).for_each(changes::print_held);
    }
}
