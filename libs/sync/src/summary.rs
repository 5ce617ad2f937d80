//! Warnings that can apply to thousands: one line for each cause, with its count and first cases.

use std::collections::BTreeMap;

use nsscache_common::count;

use crate::Progress;

const MOST_CASES: usize = 10;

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
        cases.extend((*total <= MOST_CASES).then(case));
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
