//! From a directory to a generation, complete or an error. It reaches files, Secrets and feeds
//! only through the destinations that it is given.

pub mod config;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod judge;
pub mod ledger;
mod merge;
mod past;
mod progress;
mod recent;
mod run;
mod source;
mod summary;

pub use progress::Progress;
pub use recent::RecentLosses;
pub use run::{Run, Synced};
pub use source::{Bounds, Downloads, Follower, Snapshot, Unreachable};
