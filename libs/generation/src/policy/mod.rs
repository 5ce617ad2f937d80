//! Node policy: small items that select nodes by label, and what they come to on one node.
//! `docs/reference/policy.md` has the format.

mod bundle;
mod conflicts;
mod entry;
mod item;
mod kubernetes;
mod last;
mod leavers;
mod merge;
mod names;
mod narrow;
mod salvage;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

pub use entry::{Entry, Key, Subject, Sudo};
use item::Item;
pub use item::Labels;
pub use kubernetes::{ApiServer, Issuer, certificates, check_prefix};
pub use last::LastItems;
pub use leavers::{Leavers, OnRevoke, ROOT_ACCOUNT, SlurmAccount, is_slurm_name};
pub use merge::{ItemEntry, Merged};
pub use names::NOBODY;

/// The limit for all the items together.
pub const MAX_BYTES: usize = 1 << 20;

pub struct Policy {
    /// What [`Self::from_bundle`] takes.
    pub bundle: Vec<u8>,
    items: Vec<Item>,
}

impl Policy {
    /// `folder` goes before each name in messages.
    pub fn new(folder: &str, texts: BTreeMap<String, String>) -> Result<Self> {
        let bytes: usize = texts.iter().map(|(name, text)| name.len() + text.len()).sum();
        ensure!(bytes <= MAX_BYTES, "the items are larger than the limit of 1 MiB");
        let parse = |(name, text): (&String, &String)| Item::parse(folder, name, text);
        let items = texts.iter().map(parse).collect::<Result<_>>()?;
        Ok(Self { items, bundle: bundle::of(texts)? })
    }

    pub fn from_bundle(bundle: &[u8]) -> Result<Self> {
        Self::new("", bundle::texts_of(bundle)?)
    }

    /// Enough of its checksum for a person to tell it by.
    pub fn name(&self) -> String {
        crate::feed::sha256(&self.bundle)[..12].into()
    }

    /// For each `select`, its patterns, and the labels of a node that it selects.
    pub fn kinds_of_node(&self) -> BTreeMap<String, Labels> {
        let kind = |item: &item::Item| {
            let patterns = Vec::from_iter(
                item.select.iter().map(|(key, it)| format!("{key}={}", it.as_str())),
            );
            (
                patterns.join(" "),
                item.select.iter().map(|(key, it)| (key.clone(), item::example(it))).collect(),
            )
        };
        self.items.iter().map(kind).collect()
    }

    pub fn item_count(&self) -> usize {
        self.items.len()
    }

    pub fn merged(&self, labels: &Labels) -> Result<Merged<'_>> {
        Merged::of(self.items.iter().filter(|item| item.selects(labels)))
    }

    /// As [`Self::merged`], but of two entries that disagree the one that grants less wins. Gives
    /// the first such fault too.
    pub fn merged_despite_conflicts(&self, labels: &Labels) -> (Merged<'_>, Option<anyhow::Error>) {
        Merged::despite_conflicts(self.items.iter().filter(|item| item.selects(labels)))
    }

    /// The denials, what may be shared and what becomes of leavers, for a node which takes nothing else
    /// from the policy. If it has been given no labels, any item may be meant for it, and so may lift a
    /// denial or spare a session.
    pub fn denials(&self, labels: &Labels, has_labels: bool) -> Merged<'_> {
        let (mut merged, _) = self.merged_despite_conflicts(labels);
        let mut lifted_up_to = BTreeMap::new();
        let others = self.items.iter().filter(|it| !has_labels && it.may_select(labels));
        for other in others.clone().flat_map(ItemEntry::all_of).filter(|it| !it.is_a_denial()) {
            let highest = lifted_up_to.entry(other.key).or_insert(i64::MIN);
            *highest = other.priority().max(*highest);
        }
        let is_lifted =
            |it: &ItemEntry<'_>| lifted_up_to.get(it.key).is_some_and(|&to| to > it.priority());
        merged.overruled = None;
        let own = merged.winners.iter().copied().find(|it| *it.key == Key::OnRevoke);
        let may_win = |it: &ItemEntry<'_>| match own {
            Some(own) => it.priority() > own.priority(),
            None => it.on_revoke() == Some(OnRevoke::Keep),
        };
        let rivals = others.flat_map(ItemEntry::all_of).filter(|it| *it.key == Key::OnRevoke);
        let gentlest =
            own.into_iter().chain(rivals.filter(may_win)).min_by_key(|it| it.on_revoke());
        merged.winners.retain(|it| {
            matches!(
                it.entry,
                Some(Entry::Share(_) | Entry::MaxRevokedPercent(_) | Entry::SlurmAccount(_))
            ) || (it.is_a_denial() && !is_lifted(it))
        });
        merged.winners.extend(gentlest);
        merged
    }

    /// The users and groups to whom some item grants something.
    pub fn grantees(&self) -> BTreeSet<Subject> {
        self.entries().filter(|it| !it.is_a_denial()).flat_map(|it| it.subjects()).collect()
    }

    /// Whether `other` denies a login that this does not.
    pub fn lifts_a_denial_of(&self, other: &Self) -> bool {
        let denials = |it: &Self| {
            BTreeSet::from_iter(
                it.entries().filter(ItemEntry::is_a_denial).map(|it| it.key.clone()),
            )
        };
        !denials(other).is_subset(&denials(self))
    }

    /// The entries of every item, whatever it selects.
    pub fn entries(&self) -> impl Iterator<Item = ItemEntry<'_>> {
        self.items.iter().flat_map(ItemEntry::all_of)
    }

    /// Fails for two items that disagree wherever the narrower one applies. Gives a warning for each
    /// two that would on a node that has both their labels.
    pub fn check_conflicts(&self) -> Result<Vec<String>> {
        self.conflicts().map_err(|(_, fault)| fault)
    }

    fn conflicts(&self) -> Result<Vec<String>, conflicts::Conflict> {
        conflicts::find(&self.items)
    }
}
