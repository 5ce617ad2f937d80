//! Making a policy of items of which some are faulty, so that they hold up no revocation.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use super::item::Item;
use super::last::LastItems;
use super::narrow::{denials_of, narrowed};
use super::{Policy, bundle};

const ONLY_TAKES: &str = "of that edit, only what can be read and takes access away counts";

/// It ends the name of the item that has the denials of a new and faulty one.
const IN_PART: &str = " (in part)";

impl Policy {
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
            let mut texts = bundle::texts_of(&self.bundle)?;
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

    /// An item that this release cannot read stays as `last` has it.
    pub fn from_bundle_in_part(
        bundle: &[u8],
        last: &dyn Fn() -> LastItems,
    ) -> Result<(Self, Vec<String>)> {
        let faults = Self::from_bundle(bundle).map(|policy| (policy, Vec::new()));
        faults.or_else(|_| {
            Self::salvaged(
                "",
                bundle::texts_of(bundle)?.into_iter().map(|(name, it)| (name, Ok(it))).collect(),
                &last(),
            )
        })
    }
}
