//! Node policy: small items that select nodes by label, and what they come to on one node.
//! `docs/reference/policy.md` has the format.

mod entry;
mod item;
mod kubernetes;
mod merge;
mod names;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};

pub use entry::{Entry, Key, Subject, Sudo};
use item::Item;
pub use item::Labels;
pub use kubernetes::{ApiServer, Issuer, certificates, check_prefix};
pub use merge::{ItemEntry, Merged};

/// The limit for all the items together.
pub const MAX_BYTES: usize = 1 << 20;

const FORMAT: u64 = 1;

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

    pub fn from_bundle(bundle: &[u8]) -> Result<Self> {
        crate::check_format(bundle, FORMAT, "a policy")?;
        let Bundle { items, .. } = serde_json::from_slice(bundle).context("not a policy")?;
        Self::new("", items)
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

    /// The entries of every item, whatever it selects.
    pub fn entries(&self) -> impl Iterator<Item = ItemEntry<'_>> {
        self.items.iter().flat_map(ItemEntry::all_of)
    }

    /// Fails for two items that disagree wherever the narrower one applies. Gives a warning for each
    /// two that would on a node that has both their labels.
    pub fn check_conflicts(&self) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for (at, a) in self.items.iter().enumerate() {
            let may_conflict = |b: &&Item| a.priority == b.priority && a.may_overlap(b);
            for b in self.items[at + 1..].iter().filter(may_conflict) {
                match Merged::of([a, b].into_iter()) {
                    Ok(_) => {}
                    Err(error) if a.covers(b) || b.covers(a) => bail!(error),
                    Err(error) => warnings.push(format!("on a node that both select, {error}")),
                }
            }
        }
        Ok(warnings)
    }
}
