//! glibc's lookups. A call and the reading of its result are apart, so that only the call is timed.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char};
use std::{mem, ptr};

/// Holds the longest line, which `files` and libnss-cache need even to pass over it.
const BUFFER_BYTES: usize = 4 << 20;

pub struct Caller {
    buffer: Vec<c_char>,
    passwd: libc::passwd,
    group: libc::group,
    gids: Vec<libc::gid_t>,
    /// Which structure the last call filled, and so points into the buffer.
    filled: Filled,
}

#[derive(PartialEq)]
enum Filled {
    Nothing,
    Passwd,
    Group,
}

impl Caller {
    pub fn new() -> Self {
        // SAFETY: both are C structures of numbers and pointers.
        let (passwd, group) = unsafe { (mem::zeroed(), mem::zeroed()) };
        Self {
            buffer: vec![0; BUFFER_BYTES],
            passwd,
            group,
            gids: Vec::new(),
            filled: Filled::Nothing,
        }
    }

    pub fn getpwnam(&mut self, name: &CStr) {
        let (buffer, mut found) = (self.buffer.as_mut_ptr(), ptr::null_mut());
        // SAFETY: every pointer is live, and the buffer has the stated length.
        unsafe {
            libc::getpwnam_r(name.as_ptr(), &mut self.passwd, buffer, BUFFER_BYTES, &mut found)
        };
        self.note(found, Filled::Passwd);
    }

    pub fn getpwuid(&mut self, uid: u32) {
        let (buffer, mut found) = (self.buffer.as_mut_ptr(), ptr::null_mut());
        // SAFETY: as for `getpwnam`.
        unsafe { libc::getpwuid_r(uid, &mut self.passwd, buffer, BUFFER_BYTES, &mut found) };
        self.note(found, Filled::Passwd);
    }

    pub fn getgrgid(&mut self, gid: u32) {
        let (buffer, mut found) = (self.buffer.as_mut_ptr(), ptr::null_mut());
        // SAFETY: as for `getpwnam`.
        unsafe { libc::getgrgid_r(gid, &mut self.group, buffer, BUFFER_BYTES, &mut found) };
        self.note(found, Filled::Group);
    }

    pub fn getgrouplist(&mut self, name: &CStr, primary: u32) -> &[u32] {
        let mut count = 64;
        self.gids.resize(64, 0);
        // SAFETY: the array has room for `count` gids.
        unsafe { libc::getgrouplist(name.as_ptr(), primary, self.gids.as_mut_ptr(), &mut count) };
        &self.gids[..count as usize]
    }

    /// Shows `visit` this caller after each entry of passwd.
    pub fn enumerate_passwd(&mut self, mut visit: impl FnMut(&Self)) {
        // SAFETY: the call has no preconditions.
        unsafe { libc::setpwent() };
        loop {
            let (buffer, mut found) = (self.buffer.as_mut_ptr(), ptr::null_mut());
            // SAFETY: as for `getpwnam`.
            unsafe { libc::getpwent_r(&mut self.passwd, buffer, BUFFER_BYTES, &mut found) };
            self.note(found, Filled::Passwd);
            if found.is_null() {
                break;
            }
            visit(self);
        }
        // SAFETY: the call has no preconditions.
        unsafe { libc::endpwent() };
    }

    pub fn uid(&self) -> Option<u32> {
        (self.filled == Filled::Passwd).then_some(self.passwd.pw_uid)
    }

    /// The last answer as a line of its file. Passwords are left out, since SSSD has its own.
    pub fn line(&self) -> Option<String> {
        // SAFETY: used only on the strings of the structure that the last call filled.
        let text = |string| unsafe { CStr::from_ptr(string) }.to_str().unwrap();
        let (user, group) = (&self.passwd, &self.group);
        match self.filled {
            Filled::Nothing => None,
            Filled::Passwd => {
                let [name, gecos, home, shell] =
                    [user.pw_name, user.pw_gecos, user.pw_dir, user.pw_shell]
                        .map(|string| text(string));
                Some(format!("{name}:x:{}:{}:{gecos}:{home}:{shell}", user.pw_uid, user.pw_gid))
            }
            Filled::Group => {
                // SAFETY: the array is read no further than its null pointer.
                let pointers = (0..).map(|at| unsafe { *group.gr_mem.add(at) });
                let members: Vec<_> = pointers
                    .take_while(|member| !member.is_null())
                    .map(|member| text(member))
                    .collect();
                Some(format!("{}:*:{}:{}", text(group.gr_name), group.gr_gid, members.join(",")))
            }
        }
    }

    fn note<T>(&mut self, found: *mut T, filled: Filled) {
        self.filled = if found.is_null() { Filled::Nothing } else { filled };
    }
}

pub fn is_in_netgroup(netgroup: &CStr, user: &CStr) -> bool {
    unsafe extern "C" {
        fn innetgr(
            netgroup: *const c_char,
            host: *const c_char,
            user: *const c_char,
            domain: *const c_char,
        ) -> libc::c_int;
    }
    // SAFETY: both strings are live, and a null pointer stands for any host or domain.
    unsafe { innetgr(netgroup.as_ptr(), ptr::null(), user.as_ptr(), ptr::null()) == 1 }
}
