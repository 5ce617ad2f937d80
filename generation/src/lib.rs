//! One whole set of texts: how it differs from the last, whether that is to be believed, and the
//! order in which it is written. Nothing here does I/O.

mod change;
mod destination;
mod details;
mod entries;
mod guard;
pub mod keys;
pub mod parts;
mod steps;

use std::collections::BTreeMap;

use nsscache_common::Map;

pub use change::{Change, Entry};
pub use destination::{Destination, Held, LEDGER, Recheck};
pub use entries::{Tally, count_entries, named_lines};
pub use guard::{Guard, Loss, MAX_REMOVED_PERCENT};
pub use steps::{in_turn, steps};

pub type Texts = BTreeMap<Map, Vec<u8>>;

#[derive(Default)]
pub struct Generation {
    pub texts: Texts,
    /// What the sync keeps for its next run: lines, of which any that survive make sense.
    pub ledger: Option<Vec<u8>>,
}
