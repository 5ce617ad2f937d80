//! The lock by which a stop by signal waits for a write that is under way.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A writer holds it while it puts a generation in place, and a service takes it before it exits.
#[derive(Default)]
pub struct WriteLock(Mutex<()>);

impl WriteLock {
    pub fn hold(&self) -> MutexGuard<'_, ()> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
