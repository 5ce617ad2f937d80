//! One run of the sync, step by step: read, resolve, guard, write.

use std::collections::BTreeMap;

use anyhow::{Context, Result, anyhow};
use nsscache_common::Map;
use nsscache_generation::{Contents, Destination, Guard, Texts, Update, WriteLock};

use crate::config::Config;
use crate::directories::Directories;
use crate::guard::{Checks, LossHistory, Verdict};
use crate::progress::{DeferredWarnings, Progress};
use crate::proposal::Proposal;
use crate::render::Visudo;
use crate::resolve::ledger::Ledger;
use crate::resolve::{DirectoryRules, Inputs, PreviousState};
use crate::source::Snapshot;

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
    /// The run holds it from its first write to its end.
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
    ///
    /// Publishing and indexing each take as much memory again as the texts. So each step is given
    /// by value what no later step needs.
    pub fn sync(
        &self,
        snapshot: Snapshot,
        history: &mut LossHistory,
        own: &mut dyn Destination,
        others: &mut [&mut dyn Destination],
    ) -> Result<Synced> {
        let &Self { config, maps, local, progress, .. } = self;
        let previous = PreviousState::read(own, others)?;
        let rules = DirectoryRules::of_all(config)?;
        let inputs = Inputs { config, maps, local, rules: &rules, previous: &previous, progress };
        let mut directories = Directories::new(snapshot, &rules);
        loop {
            let mut proposal = self.resolve(&inputs, &mut directories)?;
            let ledger = proposal.merged_ledger.take();
            let verdict = self.guard(&inputs, (&proposal, ledger), &mut directories, history)?;
            let Some(verdict) = verdict else { continue };
            let synced = Synced::of(&proposal, directories);
            let _writing = self.write_lock.hold();
            let guard = self.write(own, &previous.own, &proposal, verdict, history)?;
            let published = self.publish(others, previous.others, proposal, guard);
            return self.finish(own, published).map(|()| synced);
        }
    }

    /// Where directories are merged, a proposal may be made again, so its warnings have to wait.
    fn resolve(&self, inputs: &Inputs<'_>, directories: &mut Directories<'_>) -> Result<Proposal> {
        let deferred = DeferredWarnings::default();
        let progress = if inputs.is_merged() { &deferred } else { self.progress };
        let proposal = Proposal::new(&Inputs { progress, ..*inputs }, directories, self.visudo)?;
        Ok(Proposal { warnings: deferred.into_inner(), ..proposal })
    }

    /// Gives `None` after it has set a refused directory aside, so that the rest can go on without it.
    fn guard<'a>(
        &self,
        inputs: &Inputs<'a>,
        (proposal, merged_ledger): (&'a Proposal, Option<Ledger>),
        directories: &mut Directories<'_>,
        history: &LossHistory,
    ) -> Result<Option<Verdict<'a>>> {
        let &Self { force_write, allow_removed, dry_run, .. } = self;
        let checks = Checks { inputs: *inputs, proposal, history, force_write, allow_removed };
        let (verdict, refusals) = checks.of_each(directories, merged_ledger)?;
        // A dry run keeps a refused directory, in order to show who would go.
        if inputs.is_merged() && !dry_run && !refusals.is_empty() {
            directories.set_aside(refusals);
            return Ok(None);
        }
        proposal.warnings.iter().for_each(|warning| self.progress.warn(warning));
        if dry_run {
            self.progress.changed(&verdict.changes);
        }
        directories.note_refusals(refusals)?;
        // No directory has answered for the entries of one that is no longer merged.
        verdict.guard.check(&verdict.losses)?;
        Ok(Some(verdict))
    }

    /// Gives back the guard, which the other destinations may have to ask again.
    fn write(
        &self,
        own: &mut dyn Destination,
        current: &Contents,
        proposal: &Proposal,
        verdict: Verdict<'_>,
        history: &mut LossHistory,
    ) -> Result<Guard> {
        let (new, dry_run) = (&proposal.generation, self.dry_run);
        own.write(Update { current, new, recheck: &|_| Ok(()), dry_run })?;
        if !dry_run {
            // What the operator has let through does not count against later runs.
            if !self.force_write && self.allow_removed == 0 {
                history.record(verdict.shrinkage);
            }
            self.progress.changed(&verdict.changes);
        }
        Ok(verdict.guard)
    }

    /// Tries every destination, and gives the first failure.
    fn publish(
        &self,
        others: &mut [&mut dyn Destination],
        contents: Vec<Result<Contents>>,
        Proposal { generation: mut new, shut_out, .. }: Proposal,
        guard: Guard,
    ) -> Result<()> {
        // The other texts are this machine's own, and were only trimmed.
        new.texts.retain(|map, _| self.maps.contains(map));
        let guard = Guard { is_lifted: self.force_write, shut_out, ..guard };
        let (new, dry_run) = (&new, self.dry_run);
        let recheck = &|current: &Contents| guard.check_all(current, &new.texts);
        let results = others.iter_mut().zip(contents);
        let results =
            results.map(|(other, it)| other.write(Update { current: &it?, new, recheck, dry_run }));
        Vec::from_iter(results).into_iter().collect()
    }

    fn finish(&self, own: &mut dyn Destination, published: Result<()>) -> Result<()> {
        if self.dry_run {
            return published;
        }
        published.context("the files are written, but not published").and(own.finish())
    }
}

impl Synced {
    fn of(proposal: &Proposal, directories: Directories<'_>) -> Self {
        let failures = [directories.failures(), proposal.failures.clone()].concat();
        let failure = (!failures.is_empty()).then(|| anyhow!(failures.join("; ")));
        Self { skipped: proposal.skipped.clone(), failure }
    }
}
