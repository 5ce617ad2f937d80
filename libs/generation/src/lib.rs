//! One whole set of texts: how it differs from the last, whether that is to be believed, and the
//! order in which it is written. Nothing here does I/O.

mod change;
mod destination;
mod details;
mod entries;
pub mod feed;
mod guard;
pub mod keys;
mod old_lists;
pub mod parts;
pub mod policy;
mod receiver;
mod steps;
mod write_lock;

use std::collections::BTreeMap;
use std::time::UNIX_EPOCH;

use nsscache_common::Map;

pub use change::{Change, Entry, ShutOut};
pub use destination::{Contents, Destination, LEDGER, Recheck};
pub use entries::{Tally, count_entries, named_lines};
pub use guard::{Guard, Loss, MAX_REMOVED_PERCENT, Unit};
pub use old_lists::OldLists;
pub use receiver::Receiver;
pub use steps::{steps, write_order};
pub use write_lock::WriteLock;

pub type Texts = BTreeMap<Map, Vec<u8>>;

#[derive(Default)]
pub struct Generation {
    pub texts: Texts,
    /// What the sync keeps for its next run: lines, of which any that survive make sense.
    pub ledger: Option<Vec<u8>>,
    /// When the directory was last known to be as the texts have it, in seconds since 1970.
    pub read_at: u64,
}

/// Seconds since 1970.
pub fn now() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_secs()
}

/// By more than the clocks of two machines should differ.
pub fn is_in_the_future(seconds: u64) -> bool {
    seconds > now() + 60
}
