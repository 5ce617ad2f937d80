//! Refusing a proposal that loses more than is to be believed.
//!
//! Each directory answers for its own share of the maps. A small one could otherwise vanish within
//! what a large one may lose, and a large one's refusal would hold up the others.

mod history;
mod shares;
#[cfg(test)]
mod tests;
mod total;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use nsscache_common::Map;
use nsscache_generation::{Change, Guard, Loss};

use crate::config::Config;
use crate::directories::{Directories, Refusals};
use crate::proposal::Proposal;
use crate::resolve::Inputs;
pub use history::LossHistory;
use history::Shrinkage;
use shares::Share;

pub struct Guards<'a, 'h> {
    pub inputs: Inputs<'a>,
    pub proposal: &'a Proposal,
    pub history: &'h LossHistory,
    pub force_write: bool,
    pub allow_removed: usize,
}

pub struct Verdict<'a> {
    pub changes: Vec<Change<'a>>,
    /// For the history, once the proposal is written.
    pub shrinkage: Vec<Shrinkage>,
    /// The guard of the maps as a whole, and what they lose in all destinations.
    pub guard: Guard,
    losses: Vec<Loss>,
}

impl<'a> Guards<'a, '_> {
    pub fn check_each(&self, directories: &Directories<'_>) -> Result<(Verdict<'a>, Refusals)> {
        let Self { inputs, proposal, history, .. } = self;
        let merged = proposal.merged_ledger.as_ref();
        let merged =
            merged.map(|after| shares::split(inputs, (proposal, after), directories, history));
        let mut guard = self.guard(inputs.config, &directories.hints)?;
        let changes = total::changes(inputs.previous, proposal);
        let losses =
            if self.force_write { Vec::new() } else { total::losses(inputs, proposal, &changes) };
        let shares = match merged.transpose()? {
            Some(shares) => {
                guard.passed = shares::removed_in_all(&shares);
                shares
            }
            // The share of a site's only directory is everything.
            None => {
                let (own, hints) = (&inputs.rules[0], &directories.hints);
                let trend = history.measure(own.name, &changes, &proposal.shut_out);
                vec![Share { own, hints, losses: losses.clone(), trend }]
            }
        };
        let refusal = |share: &Share<'_>| Some((share.own.rank, self.check(share).err()?));
        let refusals = shares.iter().filter_map(refusal).collect();
        let shrinkage = shares.into_iter().flat_map(|share| share.trend.shrinkage).collect();
        Ok((Verdict { changes, shrinkage, guard, losses }, refusals))
    }

    fn check(&self, share: &Share<'_>) -> Result<()> {
        let guard = self.guard(share.own.config, share.hints)?;
        if self.force_write {
            return Ok(());
        }
        if let Some(objection) = self.proposal.objections.get(&share.own.rank) {
            bail!("refused: {objection}; --force-write allows that");
        }
        guard.check(&share.losses)?;
        guard.check(&share.trend.losses)
    }

    fn guard(&self, config: &Config, hints: &BTreeMap<Map, String>) -> Result<Guard> {
        let (allow_removed, hints) = (self.allow_removed, hints.clone());
        let mut guard = Guard { allow_removed, hints, ..Guard::default() };
        for map in Map::ALL {
            let percent = config.settings(map).number("max_removed_percent")?;
            guard.percents.extend(percent.map(|percent| (map, percent)));
        }
        Ok(guard)
    }
}

impl Verdict<'_> {
    /// Refuses what no directory has answered for, such as the entries of one that is no longer merged.
    pub fn check_total(&self) -> Result<()> {
        self.guard.check(&self.losses)
    }
}
