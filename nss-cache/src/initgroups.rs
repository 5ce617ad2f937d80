//! Appending to the array of gids that glibc passes from service to service.

use std::ffi::c_long;
use std::slice;

use libc::gid_t;

use crate::guest::{Outcome, Refusal};

pub struct GidArray<'a> {
    used: &'a mut c_long,
    capacity: &'a mut c_long,
    gids: &'a mut *mut gid_t,
    /// The most that the array may hold, if positive.
    limit: c_long,
}

impl<'a> GidArray<'a> {
    /// # Safety
    /// `*gids` is from libc's `malloc`, can hold `*capacity` gids, and the first `*used` are set.
    pub unsafe fn new(
        used: &'a mut c_long,
        capacity: &'a mut c_long,
        gids: &'a mut *mut gid_t,
        limit: c_long,
    ) -> Self {
        Self { used, capacity, gids, limit }
    }

    /// Appends those of `new` that are not there yet, as far as the limit lets it.
    pub fn extend(&mut self, mut new: Vec<gid_t>) -> Outcome {
        let used = usize::try_from(*self.used).or(Err(Refusal::Unavailable))?;
        if used > 0 {
            // SAFETY: the first `used` gids are set, by the promise to `new`.
            let present = unsafe { slice::from_raw_parts(*self.gids, used) };
            new.retain(|gid| !present.contains(gid));
        }
        if let Ok(limit @ 1..) = usize::try_from(self.limit) {
            new.truncate(limit.saturating_sub(used));
        }
        if new.is_empty() {
            return Ok(());
        }
        // Both parts are in memory, so neither this sum nor its size in bytes can overflow.
        let total = used + new.len();
        if total as c_long > *self.capacity {
            // SAFETY: the array is libc's, and glibc frees whichever one `*gids` ends up naming.
            let grown = unsafe { libc::realloc(self.gids.cast(), total * size_of::<gid_t>()) };
            if grown.is_null() {
                return Err(Refusal::TryAgain);
            }
            (*self.gids, *self.capacity) = (grown.cast(), total as c_long);
        }
        // SAFETY: the array has room for `total` gids, and `new` is another allocation.
        unsafe { self.gids.add(used).copy_from_nonoverlapping(new.as_ptr(), new.len()) };
        *self.used = total as c_long;
        Ok(())
    }
}
