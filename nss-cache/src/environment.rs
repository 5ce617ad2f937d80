//! `NSSCACHE_DIR`, which a set-uid host must not obey.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use nsscache_common::{DIR_VARIABLE, Error, Places, Result};

unsafe extern "C" {
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// Null until the first call, then a string that is never changed or freed. It is a copy, read
/// once, because hosts overwrite their environment and fill it with what users send.
static FOLDER: AtomicPtr<c_char> = AtomicPtr::new(ptr::null_mut());

pub fn places() -> Result<Places<'static>> {
    let mut folder = FOLDER.load(Ordering::Acquire);
    if folder.is_null() {
        folder = read_variable()?;
    }
    // SAFETY: the pointer is one that FOLDER holds.
    let folder = unsafe { CStr::from_ptr(folder) };
    Ok(Places::from_variable(Some(OsStr::from_bytes(folder.to_bytes()))))
}

/// Threads race rather than wait, since one that waits could be left waiting by a fork.
#[cold]
fn read_variable() -> Result<*mut c_char> {
    // SAFETY: the name is a C string, and so is the value when there is one.
    let copy = unsafe {
        let value = secure_getenv(DIR_VARIABLE.as_ptr());
        libc::strdup(if value.is_null() { c"".as_ptr() } else { value })
    };
    if copy.is_null() {
        return Err(Error::OUT_OF_MEMORY);
    }
    match FOLDER.compare_exchange(ptr::null_mut(), copy, Ordering::AcqRel, Ordering::Acquire) {
        Ok(_) => Ok(copy),
        Err(winner) => {
            // SAFETY: `copy` came from `strdup`, and nobody else has seen it.
            unsafe { libc::free(copy.cast()) };
            Ok(winner)
        }
    }
}
