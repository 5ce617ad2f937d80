//! Asking glibc for users and groups, as bytes.

#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char, c_int};
use std::mem::MaybeUninit;
use std::ptr;

use anyhow::{Result, ensure};
use nix::errno::Errno;
use nix::libc;

use super::nsswitch::{self, Line};

/// This fits the longest line of a map, and a pointer to each of its names.
const MAX_BUFFER_BYTES: usize = 512 << 20;

unsafe extern "C" {
    fn __nss_configure_lookup(database: *const c_char, services: *const c_char) -> c_int;
}

#[derive(Clone)]
pub enum Wanted {
    Name(CString),
    Id(u32),
}

pub struct User {
    /// The name, password, full name, home and shell, each with its NUL.
    pub texts: [Vec<u8>; 5],
    pub uid: u32,
    pub gid: u32,
}

pub struct Group {
    /// The name, the password and the members, each with its NUL.
    pub texts: Vec<Vec<u8>>,
    pub gid: u32,
}

/// Keeps this process to the services that `nsswitch.conf` names now, and so from asking nscd.
///
/// # Safety
/// No other thread looks anything up meanwhile.
pub unsafe fn bypass_nscd() -> Result<()> {
    let settings = nsswitch::read()?;
    for database in ["passwd", "group"] {
        let services = Line::find(&settings, database).and_then(|line| line.services_as_written());
        let (name, services) =
            (CString::new(database)?, CString::new(services.unwrap_or(b"files"))?);
        // SAFETY: both are C strings, and the caller rules out a race.
        let status = unsafe { __nss_configure_lookup(name.as_ptr(), services.as_ptr()) };
        ensure!(status == 0, "{}: glibc rejects the line for {database}", nsswitch::PATH);
    }
    Ok(())
}

/// Keeps this process to one service, whatever `nsswitch.conf` says.
///
/// # Safety
/// No other thread looks anything up meanwhile.
pub unsafe fn use_only(service: &str) -> Result<()> {
    let services = CString::new(service)?;
    for database in [c"passwd", c"group", c"initgroups"] {
        // SAFETY: both are C strings, and the caller rules out a race.
        let status = unsafe { __nss_configure_lookup(database.as_ptr(), services.as_ptr()) };
        ensure!(status == 0, "glibc rejects the service {service:?}");
    }
    Ok(())
}

pub fn user(wanted: &Wanted) -> nix::Result<Option<User>> {
    // SAFETY: the pointers are those of `look_up`, and the strings those of an entry that glibc has filled.
    unsafe {
        let call = |entry, buffer, len, found| match wanted {
            Wanted::Name(name) => libc::getpwnam_r(name.as_ptr(), entry, buffer, len, found),
            Wanted::Id(uid) => libc::getpwuid_r(*uid, entry, buffer, len, found),
        };
        look_up(call, |it: &libc::passwd| User {
            texts: [it.pw_name, it.pw_passwd, it.pw_gecos, it.pw_dir, it.pw_shell]
                .map(|it| copy(it)),
            uid: it.pw_uid,
            gid: it.pw_gid,
        })
    }
}

pub fn group(wanted: &Wanted) -> nix::Result<Option<Group>> {
    // SAFETY: as in `user`. The list of members is null, or ends in a null pointer.
    unsafe {
        let call = |entry, buffer, len, found| match wanted {
            Wanted::Name(name) => libc::getgrnam_r(name.as_ptr(), entry, buffer, len, found),
            Wanted::Id(gid) => libc::getgrgid_r(*gid, entry, buffer, len, found),
        };
        look_up(call, |it: &libc::group| {
            let members = (0..)
                .take_while(|_| !it.gr_mem.is_null())
                .map(|at| it.gr_mem.add(at).read_unaligned());
            let all = [it.gr_name, it.gr_passwd]
                .into_iter()
                .chain(members.take_while(|it| !it.is_null()));
            Group { texts: all.map(|it| copy(it)).collect(), gid: it.gr_gid }
        })
    }
}

/// The gids of the groups that list `user` as a member.
pub fn gids_of(user: &CStr) -> Vec<u32> {
    const NO_PRIMARY: u32 = u32::MAX;
    let mut count: c_int = 256;
    loop {
        let mut gids = vec![0; count.unsigned_abs() as usize];
        // SAFETY: the name is a C string, and the array has room for `count` gids.
        let status =
            unsafe { libc::getgrouplist(user.as_ptr(), NO_PRIMARY, gids.as_mut_ptr(), &mut count) };
        if status >= 0 || count.unsigned_abs() as usize <= gids.len() {
            gids.truncate(status.max(0).unsigned_abs() as usize);
            gids.retain(|&gid| gid != NO_PRIMARY);
            return gids;
        }
    }
}

/// # Safety
/// `call` is one of glibc's `get*_r`.
unsafe fn look_up<E, T>(
    call: impl Fn(*mut E, *mut c_char, usize, *mut *mut E) -> c_int,
    read: impl FnOnce(&E) -> T,
) -> nix::Result<Option<T>> {
    let mut len = 4 << 10;
    loop {
        let (mut entry, mut buffer, mut found) =
            (MaybeUninit::uninit(), vec![0; len], ptr::null_mut());
        match call(entry.as_mut_ptr(), buffer.as_mut_ptr(), len, &mut found) {
            // SAFETY: it is null or points to the entry, whose strings are in the buffer.
            0 | libc::ENOENT => return Ok(unsafe { found.as_ref() }.map(read)),
            libc::ERANGE if len < MAX_BUFFER_BYTES => len *= 4,
            errno => return Err(Errno::from_raw(errno)),
        }
    }
}

/// # Safety
/// `text` is null or a C string.
unsafe fn copy(text: *const c_char) -> Vec<u8> {
    // SAFETY: by the caller's promise.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }.to_bytes_with_nul().into()
}
