//! `NSSCACHE_DIR`, which a set-uid host must not obey.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

use nsscache_common::{DIR_VARIABLE, Error, Places, Result};
use once_cell::race::OnceBox;

unsafe extern "C" {
    fn secure_getenv(name: *const c_char) -> *const c_char;
}

/// This is an array of one, because only a `Vec` can become a box without a chance of aborting.
type Value = [Vec<u8>; 1];

/// The value is copied once, as hosts overwrite their environment and fill it with users' input.
/// Threads race to set it rather than wait, since one that waits could be left waiting by a fork.
static FOLDER: OnceBox<Value> = OnceBox::new();

pub fn places() -> Result<Places<'static>> {
    let [folder] = FOLDER.get_or_try_init(read_variable)?;
    Ok(Places::from_variable(Some(OsStr::from_bytes(folder))))
}

#[cold]
fn read_variable() -> Result<Box<Value>> {
    // SAFETY: the name is a C string, and so is the value when there is one.
    let value = unsafe {
        let value = secure_getenv(DIR_VARIABLE.as_ptr());
        if value.is_null() { c"" } else { CStr::from_ptr(value) }
    };
    let (mut copy, mut boxed) = (Vec::new(), Vec::new());
    copy.try_reserve_exact(value.count_bytes())?;
    copy.extend_from_slice(value.to_bytes());
    boxed.try_reserve_exact(1)?;
    boxed.push(copy);
    boxed.try_into().or(Err(Error::OUT_OF_MEMORY))
}
