//! An NSS module that knows nobody. A lookup through it costs what glibc adds to any module's.

#![allow(unsafe_code, reason = "exported symbols")]

use std::ffi::c_int;

const NOTFOUND: c_int = 0;

macro_rules! not_found {
    ($($name:ident),*) => {$(
        /// The C calling convention lets a function ignore its arguments.
        #[unsafe(no_mangle)]
        extern "C" fn $name() -> c_int {
            NOTFOUND
        }
    )*};
}

not_found!(
    _nss_floor_getpwnam_r,
    _nss_floor_getpwuid_r,
    _nss_floor_getgrgid_r,
    _nss_floor_initgroups_dyn
);
