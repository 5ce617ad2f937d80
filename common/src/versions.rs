//! A value that threads share and replace without ever waiting.
//!
//! A thread that is inside the module when another forks never finishes in the child. So the
//! locks here are only tried, and serve as reference counts that need no allocation. Whoever
//! finds one taken uses another slot or does without.

use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// One slot is for the current value. The others are for old ones still read, or lost to a fork.
const SLOTS: usize = 4;
const NONE: usize = usize::MAX;

pub(crate) struct Versions<T> {
    slots: [RwLock<Option<T>>; SLOTS],
    /// This is only a hint at the newest slot; the locks order all access to the values.
    current: AtomicUsize,
}

impl<T> Versions<T> {
    pub const fn new() -> Self {
        Self { slots: [const { RwLock::new(None) }; SLOTS], current: AtomicUsize::new(NONE) }
    }

    /// What `read` makes of the current value, if there is one.
    #[inline]
    pub fn with_current<R>(&self, read: impl FnOnce(&T) -> Option<R>) -> Option<R> {
        let slot = self.slots.get(self.current.load(Relaxed))?.try_read().ok()?;
        read(slot.as_ref()?)
    }

    /// Makes `value` current, or drops it if every slot is in use.
    #[inline(never)]
    pub fn publish(&self, value: T) {
        let mut slots = self.slots.iter().enumerate();
        let free = slots.find_map(|(number, slot)| {
            let is_current = number == self.current.load(Relaxed);
            Some((number, if is_current { None } else { slot.try_write().ok() }?))
        });
        if let Some((number, mut slot)) = free {
            *slot = Some(value);
            self.current.store(number, Relaxed);
        }
        self.sweep();
    }

    /// Gives up the current value if `is_outdated` says so.
    pub fn retire(&self, is_outdated: impl FnOnce(&T) -> bool) {
        let number = self.current.load(Relaxed);
        if self.with_current(|value| is_outdated(value).then_some(())).is_some() {
            // Failure means that a newer value has come, which stays.
            let _ = self.current.compare_exchange(number, NONE, Relaxed, Relaxed);
        }
        self.sweep();
    }

    /// Frees the old values that nobody reads any more.
    #[inline(never)]
    pub fn sweep(&self) {
        for (number, slot) in self.slots.iter().enumerate() {
            let is_old = || number != self.current.load(Relaxed);
            if is_old()
                && let Ok(mut slot) = slot.try_write()
                && is_old()
            {
                *slot = None;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn a_value_lives_while_it_is_read_and_no_longer() {
        let (versions, old) = (Versions::new(), Arc::new(1));
        versions.publish(Arc::clone(&old));
        versions.with_current(|_| {
            versions.publish(Arc::new(2));
            assert_eq!(Arc::strong_count(&old), 2);
            Some(())
        });
        versions.sweep();
        assert_eq!(Arc::strong_count(&old), 1);
        assert_eq!(versions.with_current(|value| Some(**value)), Some(2));
    }

    #[test]
    fn slots_lost_to_forks_never_make_anyone_wait() {
        let versions = Versions::new();
        for value in 0..SLOTS {
            versions.publish(value);
            assert_eq!(versions.with_current(|&value| Some(value)), Some(value));
            std::mem::forget(versions.slots[versions.current.load(Relaxed)].read());
        }
        versions.retire(|_| true);
        versions.publish(SLOTS);
        assert_eq!(versions.with_current(|&value| Some(value)), None);
    }
}
