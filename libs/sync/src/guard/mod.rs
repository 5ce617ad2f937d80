//! Refusing a proposal that loses more than is to be believed.
//!
//! Each directory answers for its own share of the maps. A small one could otherwise vanish within
//! what a large one may lose, and a large one's refusal would hold up the others.

mod history;
mod shares;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use nsscache_common::Map;
use nsscache_generation::{Change, Contents, Guard, Loss};

use crate::config::Config;
use crate::directories::{Directories, Refusals};
use crate::proposal::Proposal;
use crate::resolve::Inputs;
use crate::resolve::ledger::Ledger;
pub use history::LossHistory;
use history::Shrinkage;
use shares::Share;

pub struct Checks<'a, 'h> {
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
    pub losses: Vec<Loss>,
}

impl<'a> Checks<'a, '_> {
    pub fn of_each(
        &self,
        all: &Directories,
        merged: Option<Ledger>,
    ) -> Result<(Verdict<'a>, Refusals)> {
        let Self { inputs, proposal, history, .. } = self;
        let merged = merged.map(|after| shares::split(inputs, (proposal, &after), all, history));
        let mut guard = self.guard(inputs.config, &all.hints)?;
        // Each change is from the first text that the destinations have of its map.
        let texts = proposal.generation.texts.iter();
        let changes = Vec::from_iter(
            texts.map(|(&map, new)| Change::between(map, inputs.previous.text(map), new)),
        );
        let losses =
            if self.force_write { Vec::new() } else { total_losses(inputs, proposal, &changes) };
        let shares = match merged.transpose()? {
            Some(shares) => {
                guard.passed = shares::removed_in_all(&shares);
                shares
            }
            // The share of a site's only directory is everything.
            None => {
                let (own, hints) = (&inputs.rules[0], &all.hints);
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

/// What the maps as a whole would lose, in every destination.
fn total_losses(inputs: &Inputs<'_>, proposal: &Proposal, changes: &[Change<'_>]) -> Vec<Loss> {
    let (previous, new, shut_out) =
        (inputs.previous, &proposal.generation.texts, &proposal.shut_out);
    let unwritten = proposal.unwritten_passwd.as_deref();
    let unwritten =
        unwritten.map(|it| Change::between(Map::Passwd, previous.text(Map::Passwd), it));
    let mut losses = Vec::new();
    for change in unwritten.iter().chain(changes.iter().filter(|it| inputs.writes(it.map))) {
        let (map, is_first) = (change.map, !previous.has(change.map));
        // Where an error page has taken a map's place, the ledger still knows how long it was.
        let served = proposal.served_before.get(&map).filter(|_| !is_first && change.before == 0);
        losses.extend(served.map(|&before| Loss::between_counts(map, before, change.after)));
        losses.extend(Loss::in_change(change, is_first, shut_out));
    }

    // A destination can hold another text than the first, or a map that is no longer synced.
    let is_counted = |contents: &Contents, map| match (contents.text(map), new.get(&map)) {
        // What is published already has been let through.
        (Some(text), Some(new)) if inputs.writes(map) => [text, new].contains(&previous.text(map)),
        (Some(_), _) => !contents.is_replaced_whole,
        (None, _) => !contents.counts.contains_key(&map),
    };
    for contents in previous.all() {
        let others = Map::ALL.into_iter().filter(|&map| !is_counted(contents, map));
        losses.extend(others.flat_map(|map| Loss::in_contents(contents, map, new, shut_out)));
    }
    losses
}
