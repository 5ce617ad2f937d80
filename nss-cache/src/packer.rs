//! Filling the caller's buffer. Pointer arrays grow from its start and strings from its end, so
//! one pass over a record is enough, and it stops as soon as the two meet.

use std::ffi::c_char;
use std::ptr;

use nsscache_common::record::Names;

use crate::guest::Refusal;

pub struct Packer {
    buffer: *mut u8,
    /// The free bytes are `start..end`, and `start <= end <= ` the buffer's length.
    start: usize,
    end: usize,
}

impl Packer {
    /// # Safety
    /// `buffer` is writable for `len` bytes while the packer lives, and overlaps nothing that
    /// will be packed. It may have any alignment.
    pub unsafe fn new(buffer: *mut c_char, len: usize) -> Self {
        Self { buffer: buffer.cast(), start: 0, end: if buffer.is_null() { 0 } else { len } }
    }

    #[inline]
    pub fn string(&mut self, bytes: &[u8]) -> Result<*mut c_char, Refusal> {
        if bytes.len() >= self.end - self.start {
            return Err(Refusal::BufferTooSmall);
        }
        self.end -= bytes.len() + 1;
        // SAFETY: the bytes from `end`, with one more for the NUL, were free until just now.
        unsafe {
            let string = self.buffer.add(self.end);
            ptr::copy_nonoverlapping(bytes.as_ptr(), string, bytes.len());
            string.add(bytes.len()).write(0);
            Ok(string.cast())
        }
    }

    /// An aligned array of strings that ends in a null pointer.
    pub fn list(&mut self, names: Names<'_>) -> Result<*mut *mut c_char, Refusal> {
        let address = self.buffer.addr().wrapping_add(self.start);
        self.take_from_start(address.wrapping_neg() % align_of::<*mut c_char>())?;
        let list = self.buffer.wrapping_add(self.start).cast();
        // The names are copied at once and cut up in place, so too long a list fails early.
        let all = names.as_bytes();
        if !all.is_empty() {
            let copy = self.string(all)?;
            // A copy stays in registers; `self` would be stored again after each write to the buffer.
            let mut packer = Self { ..*self };
            names.try_each_range(|name| {
                // SAFETY: the copy has one byte more than `all`.
                unsafe { copy.add(name.end.min(all.len())).write(0) };
                packer.pointer(copy.wrapping_add(name.start))
            })?;
            *self = packer;
        }
        self.pointer(ptr::null_mut())?;
        Ok(list)
    }

    #[inline]
    fn pointer(&mut self, value: *mut c_char) -> Result<(), Refusal> {
        let place = self.take_from_start(size_of::<*mut c_char>())?;
        // SAFETY: these bytes were free until just now, and `list` has aligned them.
        unsafe { place.cast::<*mut c_char>().write(value) };
        Ok(())
    }

    #[inline]
    fn take_from_start(&mut self, len: usize) -> Result<*mut u8, Refusal> {
        if len > self.end - self.start {
            return Err(Refusal::BufferTooSmall);
        }
        let taken = self.buffer.wrapping_add(self.start);
        self.start += len;
        Ok(taken)
    }
}
