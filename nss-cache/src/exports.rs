//! The symbols that glibc looks up.
//!
//! # Safety
//! Each function relies on glibc's contract for NSS modules: a name is a C string, `result` and
//! `errnop` are writable, and `buffer` is writable for `len` bytes. A netgroup's walk starts zeroed,
//! and is ended by the service that started it.

use std::ffi::{CStr, c_char, c_int, c_long};
use std::ptr;

use libc::{gid_t, group, passwd, spwd};
use nsscache_common::Key;

use crate::database::Database;
use crate::entry::{Destination, Sgrp};
use crate::guest::{Refusal, enter};
use crate::initgroups::GidArray;
use crate::netgroup::Walk;
use crate::packer::Packer;

/// # Safety
/// `name` is null or a C string that outlives the call it came with.
unsafe fn name_bytes<'a>(name: *const c_char) -> &'a [u8] {
    // SAFETY: by the caller's promise.
    if name.is_null() { &[] } else { unsafe { CStr::from_ptr(name) }.to_bytes() }
}

macro_rules! database {
    ($database:ident of $entry:ty:
        $by_name:ident $(, $by_id:ident)?; $set:ident, $next:ident, $end:ident
    ) => {
        static $database: Database<$entry> = Database::new();

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $by_name(
            name: *const c_char,
            result: *mut $entry,
            buffer: *mut c_char,
            len: usize,
            errnop: *mut c_int,
        ) -> c_int {
            // SAFETY: by glibc's contract.
            unsafe {
                let destination = Destination::new(result, buffer, len);
                enter(errnop, || $database.find(Key::Name(name_bytes(name)), &destination))
            }
        }

        $(
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $by_id(
                id: u32,
                result: *mut $entry,
                buffer: *mut c_char,
                len: usize,
                errnop: *mut c_int,
            ) -> c_int {
                // SAFETY: by glibc's contract.
                unsafe {
                    let destination = Destination::new(result, buffer, len);
                    enter(errnop, || $database.find(Key::Id(id), &destination))
                }
            }
        )?

        /// glibc may pass `stayopen`, which means nothing to a module that keeps no descriptor.
        #[unsafe(no_mangle)]
        extern "C" fn $set() -> c_int {
            // SAFETY: a null `errnop` is allowed.
            unsafe { enter(ptr::null_mut(), || $database.listing.rewind()) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $next(
            result: *mut $entry,
            buffer: *mut c_char,
            len: usize,
            errnop: *mut c_int,
        ) -> c_int {
            // SAFETY: by glibc's contract.
            unsafe {
                let destination = Destination::new(result, buffer, len);
                enter(errnop, || $database.listing.next::<$entry>(&destination))
            }
        }

        #[unsafe(no_mangle)]
        extern "C" fn $end() -> c_int {
            // SAFETY: a null `errnop` is allowed.
            unsafe { enter(ptr::null_mut(), || $database.listing.close()) }
        }
    };
}

database!(PASSWD of passwd:
    _nss_cache_getpwnam_r, _nss_cache_getpwuid_r;
    _nss_cache_setpwent, _nss_cache_getpwent_r, _nss_cache_endpwent
);
database!(GROUP of group:
    _nss_cache_getgrnam_r, _nss_cache_getgrgid_r;
    _nss_cache_setgrent, _nss_cache_getgrent_r, _nss_cache_endgrent
);
database!(SHADOW of spwd:
    _nss_cache_getspnam_r;
    _nss_cache_setspent, _nss_cache_getspent_r, _nss_cache_endspent
);
database!(GSHADOW of Sgrp:
    _nss_cache_getsgnam_r;
    _nss_cache_setsgent, _nss_cache_getsgent_r, _nss_cache_endsgent
);

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_cache_initgroups_dyn(
    user: *const c_char,
    primary: gid_t,
    used: &mut c_long,
    capacity: &mut c_long,
    gids: &mut *mut gid_t,
    limit: c_long,
    errnop: *mut c_int,
) -> c_int {
    // SAFETY: by glibc's contract, which for this call also covers the array and its two counts.
    let (user, mut array) =
        unsafe { (name_bytes(user), GidArray::new(used, capacity, gids, limit)) };
    let body = || {
        let mut found = GROUP.gids_of(user)?;
        found.retain(|&gid| gid != primary);
        if found.is_empty() { Err(Refusal::NotFound) } else { array.extend(found) }
    };
    // SAFETY: by glibc's contract.
    unsafe { enter(errnop, body) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_cache_setnetgrent(name: *const c_char, walk: &mut Walk) -> c_int {
    // SAFETY: by glibc's contract. It passes no `errnop` here, and this thread's errno is writable.
    unsafe { enter(libc::__errno_location(), || walk.start(name_bytes(name))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_cache_getnetgrent_r(
    walk: &mut Walk,
    buffer: *mut c_char,
    len: usize,
    errnop: *mut c_int,
) -> c_int {
    // SAFETY: by glibc's contract.
    unsafe { enter(errnop, || walk.next(&mut Packer::new(buffer, len))) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _nss_cache_endnetgrent(walk: &mut Walk) -> c_int {
    // SAFETY: by glibc's contract.
    let body = || unsafe {
        walk.end();
        Ok(())
    };
    // SAFETY: a null `errnop` is allowed.
    unsafe { enter(ptr::null_mut(), body) }
}
