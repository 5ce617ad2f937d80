//! Node policy: small items that select nodes by label, and what they come to on one node.
//! `docs/reference/policy.md` has the format.

mod entry;
mod item;
mod kubernetes;
mod merge;
mod names;
mod narrow;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

pub use entry::{Entry, Key, Subject, Sudo};
use item::Item;
pub use item::Labels;
pub use kubernetes::{ApiServer, Issuer, certificates, check_prefix};
pub use merge::{ItemEntry, Merged};
pub use names::NOBODY;
use narrow::{denials_of, narrowed};

/// The limit for all the items together.
pub const MAX_BYTES: usize = 1 << 20;

const FORMAT: u64 = 1;

const ONLY_TAKES: &str = "of that edit, only what can be read and takes access away counts";

/// It ends the name of the item that has the denials of a new and faulty one.
const IN_PART: &str = " (in part)";

/// Each item's text by its file's name, as a feed carries them.
#[derive(Serialize, Deserialize)]
struct Bundle {
    format: u64,
    items: BTreeMap<String, String>,
}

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
        Ok(Self { items, bundle: serde_json::to_vec(&Bundle { format: FORMAT, items: texts })? })
    }

    /// An item that is faulty or has been emptied stays as `last` has it, less the access that its
    /// edit takes away. `texts` has an error for one that could not be read. Gives the faults too.
    /// Without a `last`, the first fault is an error.
    pub fn salvaged(
        folder: &str,
        texts: BTreeMap<String, Result<String>>,
        last: &LastItems,
    ) -> Result<(Self, Vec<String>)> {
        let (mut items, mut faults, is_alone) = (BTreeMap::new(), Vec::new(), texts.len() == 1);
        let is_gone = |name: &&String| !texts.contains_key(*name) && !name.ends_with(IN_PART);
        let gone = Vec::from_iter(last.0.keys().filter(is_gone));
        for (name, text) in texts {
            let edited = text.as_ref().ok().filter(|it| !it.trim().is_empty()).cloned();
            let checked = text.and_then(|text| {
                let was_filled =
                    || last.text(&name).is_some_and(|it| it.is_none_or(|it| !it.trim().is_empty()));
                let is_emptied = edited.is_none() && !is_alone && was_filled();
                ensure!(!is_emptied, "{folder}{name}: it is empty; delete it to end its rules");
                Item::parse(folder, &name, &text).map(|_| text)
            });
            match (checked, last.text(&name)) {
                (Ok(text), _) => drop(items.insert(name, text)),
                (Err(fault), Some(None)) => return Err(fault),
                (Err(fault), _) if last.is_empty() => return Err(fault),
                (Err(fault), Some(Some(old))) => {
                    faults.push(format!("{fault:#}; {ONLY_TAKES}"));
                    items.insert(name, edited.map_or(old.into(), |it| narrowed(old, &it, false)));
                }
                (Err(fault), None) => {
                    faults.push(format!("{fault:#}; {ONLY_TAKES}"));
                    let edited = edited.filter(|it| it.parse::<toml::Table>().is_ok());
                    let denials = edited.as_deref().and_then(denials_of);
                    items.extend(denials.map(|text| (name + IN_PART, text)));
                    // It may be one of these under a new name.
                    for &old_name in &gone {
                        let Some(old) = last.text(old_name).flatten() else { continue };
                        let kept = narrowed(old, edited.as_deref().unwrap_or_default(), true);
                        items.insert(old_name.clone(), kept);
                    }
                }
            }
        }
        Ok((Self::new(folder, items)?, faults))
    }

    /// Treats the edits that make items disagree on every node as faulty. If they still disagree, each
    /// node takes the stricter entry. Gives the faults, and a warning for each two items that would
    /// disagree on a node that has both their labels.
    pub fn without_conflicts(
        mut self,
        folder: &str,
        last: &LastItems,
    ) -> Result<(Self, [Vec<String>; 2])> {
        let (mut faults, mut done) = (Vec::new(), BTreeSet::new());
        loop {
            let (pair, fault) = match self.conflicts() {
                Ok(warnings) => return Ok((self, [faults, warnings])),
                Err(conflict) => conflict,
            };
            ensure!(!last.is_empty() && pair.iter().all(|it| last.text(it) != Some(None)), fault);
            if !done.insert(pair.clone()) {
                return Ok((self, [faults, Vec::new()]));
            }
            let mut texts = Self::texts_of(&self.bundle)?;
            for name in pair {
                let edited = texts.remove(&name).unwrap_or_default();
                let kept = match last.text(&name).flatten() {
                    Some(old) => Some(narrowed(old, &edited, false)),
                    None => denials_of(&edited),
                };
                texts.extend(kept.map(|text| (name, text)));
            }
            faults.push(format!("{fault:#}; {ONLY_TAKES}"));
            self = Self::new(folder, texts)?;
        }
    }

    pub fn from_bundle(bundle: &[u8]) -> Result<Self> {
        Self::new("", Self::texts_of(bundle)?)
    }

    /// An item that this release cannot read stays as `last` has it.
    pub fn from_bundle_in_part(
        bundle: &[u8],
        last: &dyn Fn() -> LastItems,
    ) -> Result<(Self, Vec<String>)> {
        let faults = Self::from_bundle(bundle).map(|policy| (policy, Vec::new()));
        faults.or_else(|_| {
            Self::salvaged(
                "",
                Self::texts_of(bundle)?.into_iter().map(|(name, it)| (name, Ok(it))).collect(),
                &last(),
            )
        })
    }

    fn texts_of(bundle: &[u8]) -> Result<BTreeMap<String, String>> {
        crate::check_format(bundle, FORMAT, "a policy")?;
        Ok(serde_json::from_slice::<Bundle>(bundle).context("not a policy")?.items)
    }

    /// Enough of its checksum for a person to tell it by.
    pub fn name(&self) -> String {
        crate::feed::sha256(&self.bundle)[..12].into()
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

    /// The rules that deny a login on a node which takes nothing else from the policy. If it has been
    /// given no labels, any item may be meant for it, and so may lift one.
    pub fn denials(&self, labels: &Labels, has_labels: bool) -> Merged<'_> {
        let (mut merged, _) = self.merged_despite_conflicts(labels);
        let is_lifted = |denial: &ItemEntry<'_>| {
            let others = self
                .items
                .iter()
                .filter(|it| it.priority > denial.priority() && it.may_select(labels));
            others
                .filter_map(|it| it.entries.get(denial.key))
                .any(|(_, entry)| !is_a_denial(entry.as_ref()))
        };
        merged.overruled = None;
        merged.winners.retain(|it| is_a_denial(it.entry) && (has_labels || !is_lifted(it)));
        merged
    }

    /// Whether `other` denies a login that this does not.
    pub fn lifts_a_denial_of(&self, other: &Self) -> bool {
        let denials = |it: &Self| {
            BTreeSet::from_iter(
                it.entries().filter(|it| is_a_denial(it.entry)).map(|it| it.key.clone()),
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

    fn conflicts(&self) -> Result<Vec<String>, ([String; 2], anyhow::Error)> {
        let mut warnings = Vec::new();
        for (at, a) in self.items.iter().enumerate() {
            let may_conflict = |b: &&Item| a.priority == b.priority && a.may_overlap(b);
            for b in self.items[at + 1..].iter().filter(may_conflict) {
                match Merged::of([a, b].into_iter()) {
                    Ok(_) => {}
                    Err(error) if a.covers(b) || b.covers(a) => {
                        return Err(([a.name.clone(), b.name.clone()], error));
                    }
                    Err(error) => warnings.push(format!("on a node that both select, {error}")),
                }
            }
        }
        Ok(warnings)
    }
}

fn is_a_denial(entry: Option<&Entry>) -> bool {
    matches!(entry, Some(Entry::Login { allow: false, .. }))
}

/// The items that were in force before, by name. Of some, only the name may be known.
#[derive(Default)]
pub struct LastItems(BTreeMap<String, Option<String>>);

impl LastItems {
    pub fn of_bundle(bundle: &[u8]) -> Option<Self> {
        Some(Self(
            Policy::texts_of(bundle).ok()?.into_iter().map(|(name, it)| (name, Some(it))).collect(),
        ))
    }

    pub fn named(names: Vec<String>) -> Self {
        Self(names.into_iter().map(|name| (name, None)).collect())
    }

    /// For a caller that keeps the effect of the last items by itself. A faulty item is left out.
    pub fn unknown() -> Self {
        Self::named(vec![String::new()])
    }

    fn text(&self, name: &str) -> Option<Option<&str>> {
        self.0.get(name).map(Option::as_deref)
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
