//! A place that holds a generation: this machine's files, a cluster's Secrets, or a feed.

use std::collections::BTreeMap;

use anyhow::Result;
use nsscache_common::Map;

use crate::{Generation, OldLists, Texts};

/// The name under which a destination stores the ledger.
pub const LEDGER: &str = "ledger";

/// Runs the guards again, on what a rival has written meanwhile.
pub type Recheck<'a> = &'a dyn Fn(&Contents) -> Result<()>;

pub trait Destination {
    /// What it holds now.
    fn read(&mut self) -> Result<Contents>;

    /// Takes `new` in the place of what [`Self::read`] gave. A dry run only tries whether it could.
    fn write(
        &mut self,
        current: &Contents,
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
    pub ledger: Option<Vec<u8>>,
    /// Where the ledger is, for messages.
    pub ledger_place: String,
    pub old_lists: OldLists,
    /// Whether a map that the next generation lacks goes. Otherwise it stays as it is.
    pub is_replaced_whole: bool,
    /// Whether its texts have `*` in place of each password hash.
    pub lacks_hashes: bool,
    /// When the directory was read for its generation, if it records that.
    pub read_at: Option<u64>,
}

impl Contents {
    pub fn text(&self, map: Map) -> Option<&[u8]> {
        self.texts.get(&map).map(Vec::as_slice)
    }

    /// The ledger of `new`, unless this holds it already.
    pub fn due_ledger<'a>(&self, new: &'a Generation) -> Option<&'a [u8]> {
        new.ledger.as_deref().filter(|_| new.ledger != self.ledger)
    }
}
