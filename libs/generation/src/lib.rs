//! One whole set of texts: how it differs from the last, whether that is to be believed, and the
//! order in which it is written. Nothing here does I/O.

mod change;
mod destination;
mod entries;
pub mod feed;
pub mod guard;
pub mod history;
pub mod identity;
mod identity_kind;
pub mod keys;
mod old_lists;
pub mod parts;
pub mod policy;
mod steps;
pub mod sudoers;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use nsscache_common::Map;
use serde_json::Value;

pub use change::{Change, Entry, taken_off};
pub use destination::{
    Contents, Destination, LEDGER, PublisherDisk, Receiver, Recheck, Update, is_full,
};
pub use entries::{count_entries, entry_name, named_lines, spliced};
pub use old_lists::OldLists;
pub use steps::{WriteLock, steps, write_order};

/// A clone shares the bytes, so the destinations and a later run cost no further memory.
pub type Text = bytes::Bytes;

pub type Texts = BTreeMap<Map, Text>;

#[derive(Default)]
pub struct Generation {
    pub texts: Texts,
    /// What the sync keeps for its next run: lines, of which any that survive make sense.
    pub ledger: Option<Text>,
    /// When the directory was last known to be as the texts have it, in seconds since 1970.
    pub read_at: u64,
    /// The directory's own time of the last change that the texts know, in microseconds, or 0.
    pub changed_at: u64,
    /// Within how many seconds the publisher will give a later `read_at`, if it says so.
    pub renews_every: Option<u64>,
}

/// Looks at the version first, since a later format may have other fields.
fn check_format(json: &[u8], known: u64, what: &str) -> Result<()> {
    let head: Value = serde_json::from_slice(json).unwrap_or_default();
    let format = head["format"].as_u64().with_context(|| format!("not {what}"))?;
    ensure!(format == known, "of format {format}; this release reads {known}, so upgrade it");
    Ok(())
}
