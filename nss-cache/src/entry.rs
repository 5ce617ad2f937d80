//! glibc's result structures, and how each is made from a record.

use std::ffi::{c_char, c_long, c_ulong};

use nsscache_common::record::{Group, Gshadow, Passwd, Record, Shadow};
use nsscache_common::{Key, Map};

use crate::guest::{Outcome, Refusal};
use crate::packer::Packer;

pub trait Entry: Sized {
    const MAP: Map;
    type Record<'a>: Record<'a>;

    fn pack(record: Self::Record<'_>, buffer: &mut Packer) -> Result<Self, Refusal>;
}

impl Entry for libc::passwd {
    const MAP: Map = Map::Passwd;
    type Record<'a> = Passwd<'a>;

    #[inline]
    fn pack(record: Passwd<'_>, buffer: &mut Packer) -> Result<Self, Refusal> {
        Ok(Self {
            pw_name: buffer.string(record.name)?,
            pw_passwd: buffer.string(record.password)?,
            pw_uid: record.uid,
            pw_gid: record.gid,
            pw_gecos: buffer.string(record.gecos)?,
            pw_dir: buffer.string(record.home)?,
            pw_shell: buffer.string(record.shell)?,
        })
    }
}

impl Entry for libc::group {
    const MAP: Map = Map::Group;
    type Record<'a> = Group<'a>;

    fn pack(record: Group<'_>, buffer: &mut Packer) -> Result<Self, Refusal> {
        Ok(Self {
            gr_name: buffer.string(record.name)?,
            gr_passwd: buffer.string(record.password)?,
            gr_gid: record.gid,
            gr_mem: buffer.list(record.members)?,
        })
    }
}

impl Entry for libc::spwd {
    const MAP: Map = Map::Shadow;
    type Record<'a> = Shadow<'a>;

    fn pack(record: Shadow<'_>, buffer: &mut Packer) -> Result<Self, Refusal> {
        let days = |days: Option<i32>| days.map_or(-1, c_long::from);
        Ok(Self {
            sp_namp: buffer.string(record.name)?,
            sp_pwdp: buffer.string(record.password)?,
            sp_lstchg: days(record.last_change),
            sp_min: days(record.min),
            sp_max: days(record.max),
            sp_warn: days(record.warn),
            sp_inact: days(record.inactive),
            sp_expire: days(record.expire),
            sp_flag: record.flag.map_or(c_ulong::MAX, c_ulong::from),
        })
    }
}

/// `struct sgrp` of `<gshadow.h>`, which the libc crate lacks.
#[repr(C)]
pub struct Sgrp {
    sg_namp: *mut c_char,
    sg_passwd: *mut c_char,
    sg_adm: *mut *mut c_char,
    sg_mem: *mut *mut c_char,
}

impl Entry for Sgrp {
    const MAP: Map = Map::Gshadow;
    type Record<'a> = Gshadow<'a>;

    fn pack(record: Gshadow<'_>, buffer: &mut Packer) -> Result<Self, Refusal> {
        Ok(Self {
            sg_namp: buffer.string(record.name)?,
            sg_passwd: buffer.string(record.password)?,
            sg_adm: buffer.list(record.admins)?,
            sg_mem: buffer.list(record.members)?,
        })
    }
}

/// Where the caller wants an entry.
pub struct Destination<E> {
    result: *mut E,
    buffer: *mut c_char,
    len: usize,
}

impl<E: Entry> Destination<E> {
    /// # Safety
    /// `result` is writable, and `buffer` is for `len` bytes, while the destination lives.
    pub unsafe fn new(result: *mut E, buffer: *mut c_char, len: usize) -> Self {
        Self { result, buffer, len }
    }

    /// Stores the entry of `line`, unless it has none or `key` does not find it.
    pub fn fill(&self, line: &[u8], key: Option<Key<'_>>) -> Option<Outcome> {
        let record = E::Record::parse(line).ok()?;
        key.is_none_or(|key| record.keys().has(key)).then(|| self.store(record))
    }

    /// The result is written whole or not at all.
    #[inline]
    fn store(&self, record: E::Record<'_>) -> Outcome {
        // SAFETY: the buffer is writable by the promise to `new`, and the record is the module's own.
        let entry = E::pack(record, &mut unsafe { Packer::new(self.buffer, self.len) })?;
        // SAFETY: the result is writable by the promise to `new`.
        unsafe { self.result.write(entry) };
        Ok(())
    }
}
