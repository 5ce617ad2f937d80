//! A sync as the operator sees it: warnings, a running count on a terminal, and the changes.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nsscache_common::Map;
use nsscache_generation::Change;
use nsscache_generation::guard::Held;
use nsscache_sync::Progress;

use super::changes;
use super::output::warning;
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
        Self { repeats, bar, detail, audited: Mutex::default() }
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

    fn changed(&self, changes: &[Change<'_>]) {
        self.bar.finish_and_clear();
        for change in changes.iter().filter(|_| self.detail != Detail::Nothing) {
            changes::print(change, self.detail == Detail::Entries);
        }
        self.audited
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .extend(changes::for_audit(changes));
    }

    fn held(&self, held: &[Held]) {
        held.iter().filter(|_| self.detail == Detail::Entries).for_each(changes::print_held);
    }
}
