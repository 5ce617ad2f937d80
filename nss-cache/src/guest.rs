//! What every entry point owes its host: a valid status, the right errno, and no unwinding.

use std::ffi::c_int;
use std::panic::{self, AssertUnwindSafe};

use nsscache_common::Error;

/// glibc's `enum nss_status`. Any other value aborts the host.
const TRYAGAIN: c_int = -2;
const UNAVAIL: c_int = -1;
const NOTFOUND: c_int = 0;
const SUCCESS: c_int = 1;
const RETURN: c_int = 2;

const PTHREAD_CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, old_state: *mut c_int) -> c_int;
}

/// Why a call gives no entry.
#[derive(Clone, Copy)]
pub enum Refusal {
    NotFound,
    /// A listing has no more entries.
    Ended,
    /// A netgroup has no more members, and glibc goes on to the netgroups that it names.
    NetgroupEnded,
    BufferTooSmall,
    Unavailable,
    TryAgain,
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        if error.is_transient() { Self::TryAgain } else { Self::Unavailable }
    }
}

pub type Outcome = Result<(), Refusal>;

/// Runs the body of an entry point, and tells glibc how it went.
///
/// # Safety
/// `errnop` is null or writable.
#[inline]
pub unsafe fn enter(errnop: *mut c_int, body: impl FnOnce() -> Outcome) -> c_int {
    // SAFETY: the call has no preconditions, and gives this thread's errno, valid while it runs.
    let (errno, errno_before) = unsafe {
        let errno = libc::__errno_location();
        (errno, *errno)
    };
    // Our state is whole at every point where a panic could start.
    let outcome = panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Refusal::TryAgain));
    let (status, cause) = match outcome {
        Ok(()) => (SUCCESS, None),
        Err(Refusal::NotFound) => (NOTFOUND, Some(libc::ENOENT)),
        // Callers of `getpwent` take any errno for a listing that was cut short.
        Err(Refusal::Ended) => (NOTFOUND, None),
        Err(Refusal::NetgroupEnded) => (RETURN, None),
        Err(Refusal::BufferTooSmall) => (TRYAGAIN, Some(libc::ERANGE)),
        Err(Refusal::TryAgain) => (TRYAGAIN, Some(libc::EAGAIN)),
        // With any other errno, glibc would turn every unknown name into an error.
        Err(Refusal::Unavailable) => (UNAVAIL, Some(0)),
    };
    // SAFETY: `errno` as above, `errnop` by the caller's promise. They are usually the same
    // place, so the cause is stored last.
    unsafe {
        *errno = errno_before;
        if let Some(cause) = cause
            && !errnop.is_null()
        {
            *errnop = cause;
        }
    }
    status
}

/// Runs code that may reach a cancellation point, such as `open`. A host's `pthread_cancel` would
/// unwind through it, which aborts the process; this way it acts after our return.
#[cold]
pub fn without_cancellation<T>(body: impl FnOnce() -> T) -> T {
    struct Restore(c_int);
    impl Drop for Restore {
        fn drop(&mut self) {
            // SAFETY: the state is one that glibc gave us, and the pointer is to a live int.
            unsafe { pthread_setcancelstate(self.0, &mut 0) };
        }
    }
    let mut restore = Restore(PTHREAD_CANCEL_DISABLE);
    // SAFETY: the state is valid, and the pointer is to a live int.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut restore.0) };
    body()
}

/// The default hook prints to the host's stderr. This library has its own copy of the standard
/// library, so the hook of a Rust host is untouched; a closure without state allocates nothing.
extern "C" fn silence_panics() {
    panic::set_hook(Box::new(|_| {}));
}

// This runs once, while the loader keeps other threads out of the library.
#[cfg(not(test))]
#[used]
#[unsafe(link_section = ".init_array")]
static ON_LOAD: extern "C" fn() = silence_panics;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_try_again() {
        silence_panics();
        let mut errno = 0;
        // SAFETY: the pointer is to a live int.
        let status = unsafe { enter(&mut errno, || panic!("a bug")) };
        drop(panic::take_hook());
        assert_eq!((status, errno), (TRYAGAIN, libc::EAGAIN));
    }
}
