//! A lookup by key.

use nsscache_common::{Key, Store};

use crate::environment::places;
use crate::guest::{Outcome, Refusal, without_cancellation};

/// Offers `fill` the lines that `key` may find, until it takes one. All databases pass the same
/// type here, so that the module holds the store's code once.
#[inline]
pub fn find(store: &Store, key: Key<'_>, fill: &dyn Fn(&[u8]) -> Option<Outcome>) -> Outcome {
    let filled = match store.first_if_fresh(key, fill) {
        Some(filled) => filled,
        None => {
            let filled = without_cancellation(|| store.first(places()?, key, fill))?;
            if matches!(filled, Some(Err(Refusal::BufferTooSmall))) {
                store.expect_repeat();
            }
            filled
        }
    };
    filled.unwrap_or(Err(Refusal::NotFound))
}
