//! A process authentication group: the processes that share AFS tokens.

use std::ffi::{c_char, c_long};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::ptr::null;

const OPENAFS: &str = "/proc/fs/openafs/afs_ioctl";
const SET_PAG: c_long = 21;

/// Puts the calling thread, and all that it starts from now on, in a new one.
pub fn enter_new() -> io::Result<()> {
    // For kAFS a session keyring is the PAG.
    // SAFETY: a null name asks for a new keyring.
    let keyring = unsafe {
        libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, null::<c_char>())
    };
    if keyring < 0 {
        return Err(io::Error::last_os_error());
    }
    let module = match File::options().read(true).write(true).open(OPENAFS) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        module => module?,
    };
    let mut call: [c_long; 5] = [0, 0, 0, 0, SET_PAG];
    let request = libc::_IOW::<*mut u8>(b'C'.into(), 1);
    // SAFETY: OpenAFS reads four parameters and then the number of the call, each a long.
    match unsafe { libc::ioctl(module.as_raw_fd(), request, call.as_mut_ptr()) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
