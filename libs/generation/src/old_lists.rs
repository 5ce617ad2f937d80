//! The two lists that the sync kept before it had a ledger.
//!
//! They are read once, into the first ledger, and removed when that is stored. This is the only
//! code that knows their names and their formats.

use std::collections::BTreeMap;

use anyhow::Result;
use nsscache_common::record::lines;

const DEPARTED: &str = "departed";
const CONTESTED: &str = "contested";

#[derive(Default)]
pub struct OldLists(BTreeMap<&'static str, Vec<u8>>);

impl OldLists {
    /// `read` gives what a destination has stored under a name.
    pub fn read(mut read: impl FnMut(&str) -> Result<Option<Vec<u8>>>) -> Result<Self> {
        let mut lists = BTreeMap::new();
        for name in [DEPARTED, CONTESTED] {
            lists.extend(read(name)?.map(|list| (name, list)));
        }
        Ok(Self(lists))
    }

    /// What a destination has to remove once it has stored a ledger.
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        self.0.keys().copied()
    }

    /// The deleted users whom groups still listed.
    pub fn leavers(&self) -> impl Iterator<Item = &[u8]> {
        self.0.get(DEPARTED).into_iter().flat_map(|list| lines(list)).map(<[u8]>::trim_ascii)
    }

    /// The passwd lines of the users who had won a name or a uid against another entry.
    pub fn passwd(&self) -> &[u8] {
        self.0.get(CONTESTED).map_or(&[], Vec::as_slice)
    }
}
