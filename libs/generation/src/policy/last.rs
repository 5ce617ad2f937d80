//! The items that stand in for faulty ones.

use std::collections::BTreeMap;

use super::bundle;

/// The items that were in force before, by name. Of some, only the name may be known.
#[derive(Default)]
pub struct LastItems(pub(super) BTreeMap<String, Option<String>>);

impl LastItems {
    pub fn of_bundle(bundle: &[u8]) -> Option<Self> {
        Some(Self(
            bundle::texts_of(bundle).ok()?.into_iter().map(|(name, it)| (name, Some(it))).collect(),
        ))
    }

    pub fn named(names: Vec<String>) -> Self {
        Self(names.into_iter().map(|name| (name, None)).collect())
    }

    /// For a caller that keeps the effect of the last items by itself. A faulty item is left out.
    pub fn unknown() -> Self {
        Self::named(vec![String::new()])
    }

    pub(super) fn text(&self, name: &str) -> Option<Option<&str>> {
        self.0.get(name).map(Option::as_deref)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
