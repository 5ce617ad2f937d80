//! Walking one netgroup. glibc keeps the state, and follows nested groups itself.

use std::cell::Cell;
use std::ffi::{c_char, c_int};
use std::{ptr, slice};

use nsscache_common::record::{Netgroup, NetgroupMember, NetgroupMembers, Record};
use nsscache_common::{Key, Map, Store};

use crate::guest::{Outcome, Refusal};
use crate::lookup;
use crate::packer::Packer;

const TRIPLE: c_int = 0;
const NESTED: c_int = 1;

static STORE: Store = Store::new(Map::Netgroup);

/// The start of glibc's `struct __netgrent`, which is private but unchanged since 2.17.
#[repr(C)]
pub struct Walk {
    kind: c_int,
    /// A triple, or a nested group's name.
    values: [*mut c_char; 3],
    /// The module owns this. glibc aborts the host unless it is null outside a walk.
    data: *mut u8,
    size: usize,
    cursor: usize,
}

impl Walk {
    /// # Safety
    /// For each method: `data` is null, or as [`Self::start`] has left it with `size`.
    pub unsafe fn start(&mut self, name: &[u8]) -> Outcome {
        // SAFETY: by the caller's promise.
        unsafe { self.end() };
        let found = Cell::new(None);
        lookup::find(&STORE, Key::Name(name), &|line| {
            let netgroup = Netgroup::parse(line).ok().filter(|it| it.name == name)?;
            Some(Copied::of(netgroup.members.0).map(|copied| found.set(Some(copied))))
        })?;
        let mut copied = found.take().ok_or(Refusal::NotFound)?;
        (self.data, self.size) = (std::mem::take(&mut copied.data), copied.size);
        Ok(())
    }

    /// A member that does not fit is offered again by the next call.
    pub unsafe fn next(&mut self, buffer: &mut Packer) -> Outcome {
        if self.data.is_null() {
            return Err(Refusal::Ended);
        }
        // SAFETY: by the caller's promise.
        let all = unsafe { slice::from_raw_parts(self.data, self.size) };
        let mut members = NetgroupMembers(all.get(self.cursor..).unwrap_or_default());
        let (kind, fields) = match members.next().ok_or(Refusal::NetgroupEnded)? {
            NetgroupMember::Triple(triple) => (TRIPLE, triple),
            NetgroupMember::Nested(name) => (NESTED, [Some(name), None, None]),
        };
        let mut values = [ptr::null_mut(); 3];
        for (value, field) in values.iter_mut().zip(fields) {
            *value = field.map_or(Ok(*value), |field| buffer.string(field))?;
        }
        (self.kind, self.values, self.cursor) = (kind, values, self.size - members.0.len());
        Ok(())
    }

    pub unsafe fn end(&mut self) {
        drop(Copied { data: self.data, size: self.size });
        (self.data, self.size, self.cursor) = (ptr::null_mut(), 0, 0);
    }
}

/// Bytes from `malloc`, since a `Vec` does not fit into glibc's structure.
struct Copied {
    data: *mut u8,
    size: usize,
}

impl Copied {
    fn of(bytes: &[u8]) -> Result<Self, Refusal> {
        // SAFETY: the call has no preconditions. One more byte keeps an empty copy from being null.
        let data = unsafe { libc::malloc(bytes.len() + 1) }.cast::<u8>();
        if data.is_null() {
            return Err(Refusal::TryAgain);
        }
        // SAFETY: the allocation is new, and large enough.
        unsafe { data.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len()) };
        Ok(Self { data, size: bytes.len() })
    }
}

impl Drop for Copied {
    fn drop(&mut self) {
        // SAFETY: it is null or from `malloc`, and nothing else points to it any more.
        unsafe { libc::free(self.data.cast()) };
    }
}
