//! Splitting what the maps would lose among the directories that are merged.

use std::collections::BTreeMap;

use anyhow::Result;
use foldhash::HashMap;
use nsscache_common::Map;
use nsscache_generation::{Change, Loss, named_lines};

use super::history::{LossHistory, Trend};
use crate::directories::Directories;
use crate::proposal::Proposal;
use crate::render::{is_allotted, with_members};
use crate::resolve::ledger::Ledger;
use crate::resolve::{DirectoryRules, Inputs, holders_with_ranks};

/// What one directory answers for.
pub struct Share<'a> {
    pub own: &'a DirectoryRules<'a>,
    /// The likely causes of an empty map.
    pub hints: &'a BTreeMap<Map, String>,
    pub losses: Vec<Loss>,
    pub trend: Trend,
}

pub fn split<'a>(
    inputs: &Inputs<'_>,
    (proposal, after): (&Proposal, &Ledger),
    directories: &'a Directories<'_>,
    history: &LossHistory,
) -> Result<Vec<Share<'a>>> {
    let before = Ledger::gather(&inputs.previous.all())?;
    let (old, new) = (Owners::new(inputs, &[after, &before]), Owners::new(inputs, &[after]));
    let written = proposal.generation.texts.iter().filter(|(map, _)| inputs.writes(**map));
    let texts = written.chain(proposal.unwritten_passwd.iter().map(|text| (&Map::Passwd, text)));
    let mut shares = Vec::new();
    for (own, fetched) in directories.usable() {
        let parts = Vec::from_iter(texts.clone().map(|(&map, text)| {
            (map, old.part(own, map, inputs.previous.text(map)), new.part(own, map, text))
        }));
        let changes =
            Vec::from_iter(parts.iter().map(|(map, old, new)| Change::between(*map, old, new)));
        let losses = changes.iter().flat_map(|it| Loss::in_change(it, false, &proposal.shut_out));
        let mut losses = Vec::from_iter(losses);
        for loss in &mut losses {
            // The site's own rules may well leave nothing of a small directory that has entries.
            let count =
                if loss.map == Map::Group { fetched.groups.len() } else { fetched.users.len() };
            loss.is_emptied &= count == 0 && own.config.has_map(loss.map);
        }
        let trend = history.measure(own.name, &changes, &proposal.shut_out);
        shares.push(Share { own, hints: &fetched.hints, losses, trend });
    }
    Ok(shares)
}

/// How many may go from each map because the directories have answered for them.
pub fn removed_in_all(shares: &[Share<'_>]) -> BTreeMap<Map, usize> {
    let most = |share: &Share<'_>, map| {
        share.losses.iter().filter(|loss| loss.map == map).map(|loss| loss.removed).max()
    };
    Map::ALL.map(|map| (map, shares.iter().filter_map(|share| most(share, map)).sum())).into()
}

/// The rank of the directory that each name is from.
struct Owners<'a> {
    inputs: &'a Inputs<'a>,
    users: HashMap<&'a [u8], u8>,
    groups: HashMap<&'a [u8], u8>,
}

impl<'a> Owners<'a> {
    /// Where the ledgers disagree, the last is right.
    fn new(inputs: &'a Inputs<'a>, ledgers: &[&'a Ledger]) -> Self {
        let ranks = |table| holders_with_ranks(inputs, table);
        let users = ledgers.iter().flat_map(|ledger| ranks(&ledger.users)).collect();
        let groups = ledgers.iter().flat_map(|ledger| ranks(&ledger.groups)).collect();
        Self { inputs, users, groups }
    }

    /// What `text` has from the directory `own`.
    fn part(&self, own: &DirectoryRules<'_>, map: Map, text: &[u8]) -> Vec<u8> {
        let is_of_users =
            map.about().is_of_accounts || is_allotted(&self.inputs.config.settings(map));
        let mut part = Vec::new();
        for (name, line) in named_lines(map, text) {
            if map == Map::Group {
                part.extend(self.part_of_group(own, name, line).unwrap_or_default());
            } else if Some(&own.rank) == if is_of_users { self.users.get(name) } else { Some(&0) } {
                part.extend_from_slice(line);
            }
        }
        part
    }

    /// Members who have joined another directory's group count for their own directory.
    fn part_of_group(&self, own: &DirectoryRules, name: &[u8], line: &[u8]) -> Option<Vec<u8>> {
        let owner = self.groups.get(name).filter(|&&it| it == own.rank || own.may_join(name))?;
        let may_join = |&&rank: &&u8| self.inputs.rules[usize::from(rank)].may_join(name);
        with_members(line, |it| *self.users.get(it).filter(may_join).unwrap_or(owner) == own.rank)
    }
}
