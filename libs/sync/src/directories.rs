//! The directories of one run, and why some of them cannot be used.

use std::collections::BTreeMap;

use anyhow::{Error, Result, anyhow, ensure};
use nsscache_common::Map;

use crate::resolve::DirectoryRules;
use crate::source::Snapshot;
use crate::source::directory::Directory;

/// Why the guards refuse a directory, by its rank.
pub type Refusals = BTreeMap<u8, Error>;

pub struct Directories<'a> {
    rules: &'a [DirectoryRules<'a>],
    /// In the order of their ranks.
    fetched: Vec<Result<Directory>>,
    /// The refusals that a dry run has gone past.
    refusals: Vec<String>,
    pub read_at: u64,
    /// The likely causes of an empty map, from the first directory that could be read.
    pub hints: BTreeMap<Map, String>,
}

impl<'a> Directories<'a> {
    pub fn new(snapshot: Snapshot, rules: &'a [DirectoryRules<'a>]) -> Self {
        let Snapshot { directories: fetched, read_at } = snapshot;
        let hints = fetched.iter().flatten().next().map(|it| it.hints.clone()).unwrap_or_default();
        Self { rules, fetched, refusals: Vec::new(), read_at, hints }
    }

    /// Gives `None` for one that cannot be used. The only directory of a site is handed over and
    /// not copied, since a refusal of it ends the run.
    pub fn entries(&mut self) -> Result<Vec<Option<Directory>>> {
        if self.rules.len() == 1 {
            return Ok(vec![self.fetched.pop().transpose()?]);
        }
        ensure!(self.fetched.iter().any(Result::is_ok), self.failures().join("; "));
        Ok(self.fetched.iter().map(|it| it.as_ref().ok().cloned()).collect())
    }

    pub fn usable(&self) -> impl Iterator<Item = (&DirectoryRules<'a>, &Directory)> {
        self.rules.iter().zip(&self.fetched).filter_map(|(own, it)| Some((own, it.as_ref().ok()?)))
    }

    /// From now on, these directories' last good entries stand in for them.
    pub fn set_aside(&mut self, refusals: Refusals) {
        refusals.into_iter().for_each(|(rank, why)| self.fetched[usize::from(rank)] = Err(why));
    }

    /// Fails at once if the site's only directory is refused, and otherwise at the end of the run.
    pub fn note_refusals(&mut self, refusals: Refusals) -> Result<()> {
        for (rank, why) in refusals {
            ensure!(self.rules.len() > 1, why);
            let name = self.rules[usize::from(rank)].name;
            self.refusals.push(format!("the directory {name}: {why:#}"));
        }
        Ok(())
    }

    pub fn failures(&self) -> Vec<String> {
        let unusable = self.rules.iter().zip(&self.fetched).filter_map(|(own, fetched)| {
            let why = fetched.as_ref().err()?;
            Some(format!("the directory {} keeps its last good entries: {why:#}", own.name))
        });
        unusable.chain(self.refusals.iter().cloned()).collect()
    }

    /// Puts the failures in front of an error that they may have caused.
    pub fn explain(&self, error: Error) -> Error {
        let failures = self.failures().join("; ");
        if failures.is_empty() { error } else { anyhow!("{failures}; {error:#}") }
    }
}
