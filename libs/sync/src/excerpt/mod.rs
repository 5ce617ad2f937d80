//! A generation in time that follows the change. The usual rules run on an *excerpt*: the entries that
//! have changed, those that they touch, and their lines in the last texts and ledger.
//!
//! That is right only for what a directory states of entries that stay who they are. For all else this
//! gives `None`, and the run is a whole one: an entry that comes, goes or asks for another name, an
//! unlock, and anything that a guard has to weigh against the whole.

mod entries;
#[cfg(test)]
mod tests;
mod texts;

use std::collections::BTreeMap;

use nsscache_common::Map;
use nsscache_common::clock::day_of;
use nsscache_common::record::lines;
use nsscache_generation::guard::{Guard, Kind, Limits, Names};
use nsscache_generation::sudoers::Visudo;
use nsscache_generation::{Change, Contents, Generation, Text, Texts};

use crate::progress::DeferredWarnings;
use crate::proposal::Proposal;
use crate::render::entry_key;
use crate::resolve::ledger::{Ledger, LedgerExcerpt};
use crate::resolve::{Inputs, PreviousState, names_in};
use crate::source::Mirrored;
use entries::Entries;
use texts::{Edits, MAPS, TextExcerpt, line_of};

/// What a run has left that held nothing and had no fault.
pub struct Basis {
    pub texts: Texts,
    pub ledger: Text,
    pub(crate) read_at: u64,
    pub(crate) shut_out: Names,
    pub(crate) skipped: BTreeMap<Map, usize>,
    /// How many entries each map has.
    pub(crate) counts: BTreeMap<Map, usize>,
}

/// The lines that an excerpt has changed in each map, as they were and as they are.
pub struct Revision {
    lines: BTreeMap<Map, [Vec<u8>; 2]>,
    counts: BTreeMap<Map, usize>,
}

impl Revision {
    pub fn changes(&self) -> Vec<Change<'_>> {
        let changes = self.lines.iter().map(|(&map, [old, new])| {
            let (change, before) = (Change::between(map, old, new), self.counts[&map]);
            Change { before, after: before + change.after - change.before, ..change }
        });
        changes.collect()
    }
}

impl Basis {
    /// The proposal that a whole run would make of `copy`, which has been edited since this basis.
    pub(crate) fn revise(
        self,
        inputs: &Inputs<'_>,
        copy: &dyn Mirrored,
        visudo: Visudo<'_>,
    ) -> Option<(Proposal, Revision)> {
        let warnings = DeferredWarnings::default();
        self.holds_for(inputs).then_some(())?;
        let Entries { names, users, groups, directory } =
            Entries::touched(copy, &self.ledger, &warnings)?;
        let passwd = self.texts.get(&Map::Passwd)?;
        names.iter().all(|name| !line_of(passwd, name).is_empty()).then_some(())?;

        let ledger = LedgerExcerpt::of(&self.ledger, &users, &groups);
        let holders = Ledger::parse(&ledger.text()).ok()?.groups.holders;
        let texts = TextExcerpt {
            whole: &self.texts,
            users: &names,
            groups: holders.into_iter().map(|it| it.name).collect(),
            entry_keys: directory
                .groups
                .iter()
                .map(|it| entry_key(it.claim.entry_id()).into())
                .collect(),
        };
        let own = Contents {
            texts: texts.texts(),
            ledger: Some(ledger.text().into()),
            ..Contents::default()
        };
        let maps = Vec::from_iter(inputs.maps.iter().copied().filter(|it| MAPS.contains(it)));
        let previous = &PreviousState { own, others: Vec::new() };
        let mut guard =
            Guard::new(Limits { is_lifted: true, ..Limits::default() }, Default::default());
        let of_excerpt = Inputs { maps: &maps, previous, progress: &warnings, ..*inputs };
        let new = Proposal::new(&of_excerpt, vec![Ok(directory)], &mut guard, visudo).ok()?;
        // Only a group's whole line tells whether it has been emptied.
        let is_stated =
            guard.weighed.iter().all(|it| (it.map, it.kind) == (Map::Group, Kind::Members));
        (is_stated && new.is_settled).then_some(())?;

        let ledger = ledger.replaced_by(new.generation.ledger.as_ref()?)?;
        let edit =
            |(&map, text): (&Map, &Text)| Some((map, texts.edits(map, text, &new.shut_out)?));
        let edits = new.generation.texts.iter().map(edit).collect::<Option<BTreeMap<_, _>>>()?;
        let locked =
            Names::from_iter(new.shut_out.into_iter().filter(|it| !self.shut_out.contains(it)));
        (!self.may_change_other_maps(inputs, &edits, &locked)).then_some(())?;

        warnings.report(inputs.progress);
        let Self { mut texts, mut shut_out, skipped, counts, .. } = self;
        let (mut lines, no_edits) = (BTreeMap::new(), Edits::default());
        for (&map, text) in &mut texts {
            let edits = edits.get(&map).unwrap_or(&no_edits);
            *text = edits.applied_to(text);
            lines.insert(map, edits.sides());
        }
        shut_out.extend(locked);
        let generation = Generation { texts, ledger: Some(ledger.into()), ..new.generation };
        Some((Proposal { generation, shut_out, skipped, ..new }, Revision { lines, counts }))
    }

    /// Accounts end with a day, and another publisher may know more than we do.
    fn holds_for(&self, inputs: &Inputs<'_>) -> bool {
        let Inputs { previous, rules, .. } = inputs;
        !(inputs.is_forced || rules[0].changes_entries())
            && inputs.released.is_empty()
            && inputs.writes(Map::Passwd)
            && inputs.today() == day_of(self.read_at)
            && previous.ledger() == Some(&self.ledger)
            && self.texts.iter().all(|(&map, text)| previous.text(map) == text)
    }

    /// A sudo role leaves out those who are locked, and its denials go by the names map.
    fn may_change_other_maps(
        &self,
        inputs: &Inputs<'_>,
        edits: &BTreeMap<Map, Edits>,
        locked: &Names,
    ) -> bool {
        let rules = self.texts.get(&Map::Sudoers).map_or(&[][..], |it| it);
        let has_new_names = edits.get(&Map::Names).is_some_and(|it| !it.0.is_empty());
        let has_changed = |group: &str| {
            edits.get(&Map::Group).is_some_and(|it| it.0.contains_key(group.as_bytes()))
        };
        let mut of_subids =
            [Map::Subuid, Map::Subgid].into_iter().filter(|&map| inputs.writes(map));
        (has_new_names && rules.contains(&b'!'))
            || lines(rules).flat_map(names_in).any(|name| locked.contains(&name))
            || of_subids
                .any(|map| inputs.config.settings(map).get("subid_group").is_some_and(has_changed))
    }
}
