//! A place that holds a generation: this machine's files, a cluster's Secrets, or a feed.

use std::collections::BTreeMap;

use anyhow::Result;
use nsscache_common::Map;

use crate::{Generation, Texts};

/// The ledger's key in [`Contents::state`].
pub const LEDGER: &str = "ledger";

/// The keys of two lists that older installations have in place of a ledger. A destination only
/// hands them to the sync, and removes them once it has stored a ledger.
pub const DEPARTED: &str = "departed";
pub const CONTESTED: &str = "contested";

/// Runs the guards again, on what a rival has written meanwhile.
pub type Recheck<'a> = &'a dyn Fn(&Contents) -> Result<()>;

pub trait Destination {
    /// What it holds now.
    fn read(&mut self) -> Result<Contents>;

    /// Takes `new` in the place of what [`Self::read`] gave. A dry run only tries whether it could.
    fn write(
        &mut self,
        held: &Contents,
        new: &Generation,
        recheck: Recheck<'_>,
        dry_run: bool,
    ) -> Result<()>;

    /// Work that can wait until every destination has the texts, and their memory is free.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub struct Contents {
    pub texts: Texts,
    /// The entries of maps whose texts cannot be had.
    pub counts: BTreeMap<Map, usize>,
    /// What the sync has kept for its next run: the ledger, or what an earlier release had for it.
    pub state: BTreeMap<String, Vec<u8>>,
    /// Where the ledger is, for messages.
    pub state_place: String,
    /// Whether a map that the next generation lacks goes. Otherwise it stays as it is.
    pub is_replaced_whole: bool,
    /// Whether its texts have `*` in place of each password hash.
    pub lacks_hashes: bool,
    /// That of its generation, if it keeps it.
    pub read_at: Option<u64>,
}

impl Contents {
    pub fn text(&self, map: Map) -> Option<&[u8]> {
        self.texts.get(&map).map(Vec::as_slice)
    }

    /// The ledger of `new`, unless this holds it already.
    pub fn due_ledger<'a>(&self, new: &'a Generation) -> Option<&'a [u8]> {
        new.ledger
            .as_ref()
            .filter(|&ledger| self.state.get(LEDGER) != Some(ledger))
            .map(Vec::as_slice)
    }
}
