//! From a directory to a generation, complete or an error. It reaches files, Secrets and feeds
//! only through the destinations that it is given.

mod bounds;
pub mod config;
mod directory;
mod flat;
#[cfg(feature = "fuzzing")]
pub mod fuzzing;
mod judge;
mod ldap;
pub mod ledger;
mod list;
mod merge;
mod past;
mod recent;
mod run;
mod scim;
mod source;
mod summary;

use nsscache_common::Map;
use nsscache_generation::Change;

pub use bounds::Bounds;
pub use flat::Downloads;
pub use recent::Recent;
pub use run::{Run, Synced};
pub use source::{Follower, Reading, Unreachable};

/// Hears how a run is going.
pub trait Progress: Sync {
    /// `entries` more have arrived for `map`.
    fn fetched(&self, map: Map, entries: usize);

    /// Something that the operator should know even if the run succeeds.
    fn warn(&self, message: &str);

    /// What has been written, or in a dry run would be.
    fn changed(&self, changes: &[Change<'_>]);
}
