//! How a run reports what it is doing, since a library does not print.

use std::sync::{Mutex, PoisonError};

use nsscache_common::Map;
use nsscache_generation::Change;

pub trait Progress: Sync {
    /// So many more entries have arrived for a map.
    fn fetched(&self, _: Map, _entries: usize) {}

    /// Something that the operator should know even if the run succeeds.
    fn warn(&self, message: &str);

    /// What has been written, or in a dry run would be.
    fn changed(&self, _: &[Change<'_>]) {}
}

/// Keeps warnings back until it is known that they apply.
#[derive(Default)]
pub struct DeferredWarnings(Mutex<Vec<String>>);

impl DeferredWarnings {
    pub fn into_inner(self) -> Vec<String> {
        self.0.into_inner().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Progress for DeferredWarnings {
    fn warn(&self, message: &str) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).push(message.into());
    }
}
