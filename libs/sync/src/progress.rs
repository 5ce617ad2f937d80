//! How a run reports what it is doing, since a library does not print.

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};

use nsscache_common::{Map, count};
use nsscache_generation::Change;
use nsscache_generation::guard::Held;

pub trait Progress: Sync {
    /// So many more entries have arrived for a map.
    fn fetched(&self, _: Map, _entries: usize) {}

    /// Something that the operator should know even if the run succeeds.
    fn warn(&self, message: &str);

    /// Something that may well be meant.
    fn tell(&self, _: &str) {}

    /// What has been written, or in a dry run would be.
    fn changed(&self, _: &[Change<'_>]) {}

    fn held(&self, _: &[Held]) {}
}

/// Keeps warnings back until it is known that they apply.
#[derive(Default)]
pub struct DeferredWarnings(Mutex<Vec<String>>);

impl DeferredWarnings {
    pub fn report(self, progress: &dyn Progress) {
        self.into_inner().iter().for_each(|warning| progress.warn(warning));
    }

    fn into_inner(self) -> Vec<String> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for DeferredWarnings {
    fn warn(&self, message: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(message.into());
    }
}

const MAX_CASES: usize = 10;

/// Warnings that can apply to thousands: one line for each cause, with its count and first cases.
pub struct Summary {
    noun: &'static str,
    causes: BTreeMap<&'static str, (usize, Vec<String>)>,
}

impl Summary {
    /// `noun` is what each case is.
    pub fn of(noun: &'static str) -> Self {
        Self { noun, causes: BTreeMap::new() }
    }

    pub fn add(&mut self, cause: &'static str, case: impl FnOnce() -> String) {
        let (total, cases) = self.causes.entry(cause).or_default();
        *total += 1;
        cases.extend((*total <= MAX_CASES).then(case));
    }

    pub fn lines(&self) -> impl Iterator<Item = String> {
        self.causes.iter().map(|(cause, (total, cases))| {
            let more = if *total > cases.len() { " and more" } else { "" };
            format!("{cause}: {}: {}{more}", count(*total, self.noun), cases.join(", "))
        })
    }

    pub fn report(&self, progress: &dyn Progress) {
        self.lines().for_each(|line| progress.warn(&line));
    }
}
