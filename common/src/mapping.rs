//! The one place where a file is mapped.

use std::os::fd::OwnedFd;

use memmap2::{Mmap, MmapOptions};

/// Maps the first `size` bytes of an index, and closes its descriptor.
#[allow(unsafe_code)]
pub(crate) fn map_index(file: OwnedFd, size: u64) -> Option<Mmap> {
    let size = usize::try_from(size).ok()?;
    // SAFETY: the bytes must not change while they are mapped. An index is written read-only and
    // replaced by rename, never in place, and the caller has checked that only its trusted owner
    // could break that rule. Shared libraries are mapped on the same condition.
    unsafe { MmapOptions::new().len(size).map_copy_read_only(&file) }.ok()
}
