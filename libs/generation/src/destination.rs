//! The places that take a generation: a sync's destinations, and a node that pulls.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::Path;

use anyhow::Result;
use nsscache_common::Map;

use crate::{Generation, OldLists, Text, Texts};

/// The name under which a destination stores the ledger.
pub const LEDGER: &str = "ledger";

/// Runs the guards again, on what a rival has written meanwhile.
pub type Recheck<'a> = &'a dyn Fn(&Contents) -> Result<()>;

/// A new generation, to take the place of what a destination was found to hold.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub current: &'a Contents,
    pub new: &'a Generation,
    pub recheck: Recheck<'a>,
    /// A dry run only tries whether it could write.
    pub dry_run: bool,
}

/// This machine's files, a cluster's Secrets, or a feed.
pub trait Destination {
    /// What it holds now.
    fn read(&mut self) -> Result<Contents>;

    fn write(&mut self, update: Update<'_>) -> Result<()>;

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
    pub ledger: Option<Text>,
    /// Where the ledger is, for messages.
    pub ledger_place: String,
    pub old_lists: OldLists,
    /// Whether a map that the next generation lacks goes. Otherwise it stays as it is.
    pub is_replaced_whole: bool,
    /// Whether its texts have `*` in place of each password hash.
    pub lacks_hashes: bool,
    /// When the directory was read for its generation, if it records that.
    pub read_at: Option<u64>,
    /// Whether it is known to be as this publisher's last run left it.
    pub is_as_left: bool,
}

impl Contents {
    pub fn text(&self, map: Map) -> Option<&[u8]> {
        self.texts.get(&map).map(AsRef::as_ref)
    }

    /// The ledger of `new`, unless this holds it already.
    pub fn due_ledger<'a>(&self, new: &'a Generation) -> Option<&'a [u8]> {
        new.ledger.as_deref().filter(|_| new.ledger != self.ledger)
    }
}

/// A node that takes its generations from a feed.
pub trait Receiver {
    /// What the last pull has saved for the next.
    fn saved_state(&self) -> Result<Option<Vec<u8>>>;

    /// Where that state is kept, for messages.
    fn state_place(&self) -> String;

    /// Whether the map's text has this SHA-256, and can be left as it is.
    fn has_text(&mut self, map: Map, sha256: &str) -> bool;

    /// A text that cannot be read counts as empty.
    fn text(&self, map: Map) -> Text;

    /// Edits the list of those whom the feed shuts out ahead of its maps, which is empty if there is none.
    fn edit_revoked(&mut self, edit: &dyn Fn(&[u8]) -> Vec<u8>) -> Result<()>;

    /// Installs the generation whose maps have these digests. `due` has the texts that it lacks.
    fn receive(&mut self, state: &[u8], digests: &BTreeMap<Map, String>, due: Texts) -> Result<()>;
}

/// The disk of the machine that publishes a feed.
pub trait PublisherDisk {
    /// What the last run has saved for the next. It is `None` too if that cannot be read.
    fn recall(&self) -> Option<Vec<u8>>;

    fn remember(&self, state: &[u8]) -> Result<()>;

    /// Tells `status` where the feed is.
    fn note_serial(&self, _serial: u64, _rolled_back_to: Option<u64>) {}

    /// Gives up what can be spared on the volume of the feed's folder.
    fn make_room(&self, folder: &Path);
}

/// Whether a write has failed for lack of room.
pub fn is_full(error: &anyhow::Error) -> bool {
    let kind = error.downcast_ref().map(io::Error::kind);
    matches!(kind, Some(ErrorKind::StorageFull | ErrorKind::QuotaExceeded))
}
