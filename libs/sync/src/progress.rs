//! How a run reports what it is doing, since a library does not print.

use nsscache_common::Map;
use nsscache_generation::Change;

/// Hears how a run is going.
pub trait Progress: Sync {
    /// `entries` more have arrived for `map`.
    fn fetched(&self, map: Map, entries: usize);

    /// Something that the operator should know even if the run succeeds.
    fn warn(&self, message: &str);

    /// What has been written, or in a dry run would be.
    fn changed(&self, changes: &[Change<'_>]);
}
