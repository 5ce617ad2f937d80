//! The boundary to Slurm, whose programs export these symbols to their plugins.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::mem::transmute;

use libc::{RTLD_DEFAULT, dlsym, time_t};

/// What Slurm passes to a hook, and is valid for that call.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Spank(*mut c_void);

/// From `enum spank_context`.
pub const IN_SRUN: c_int = 1;
pub const IN_SLURMSTEPD: c_int = 2;
pub const IN_SBATCH_OR_SALLOC: c_int = 3;
pub const IN_SLURMD: c_int = 4;

/// Those of `enum spank_item` that we use. Each is 32 bits wide.
#[derive(Clone, Copy)]
pub enum Item {
    Uid = 0,
    Gid = 1,
    Job = 2,
    Step = 3,
    LocalTask = 11,
}

pub const BATCH_STEP: u32 = 0xffff_fffb;
pub const EXTERN_STEP: u32 = 0xffff_fffc;

unsafe extern "C" {
    pub safe fn spank_context() -> c_int;
    fn spank_get_item(spank: Spank, item: c_int, ...) -> c_int;
    fn spank_setenv(spank: Spank, name: *const c_char, value: *const c_char, force: c_int)
    -> c_int;
    fn slurm_error(format: *const c_char, ...);
    fn slurm_spank_log(format: *const c_char, ...);
}

impl Spank {
    pub fn item(self, item: Item) -> Option<u32> {
        let mut value = 0_u32;
        // SAFETY: each item takes one pointer to 32 bits.
        let code = unsafe { spank_get_item(self, item as c_int, &raw mut value) };
        (code == 0).then_some(value)
    }

    pub fn set_variable(self, name: &CStr, value: &str) -> bool {
        // SAFETY: two C strings, which Slurm copies.
        CString::new(value)
            .is_ok_and(|it| unsafe { spank_setenv(self, name.as_ptr(), it.as_ptr(), 1) == 0 })
    }
}

pub fn log_info(text: &str) {
    let text = CString::new(text).unwrap_or_default();
    // SAFETY: the format takes one C string.
    unsafe { slurm_spank_log(c"nsscache-krb: %s".as_ptr(), text.as_ptr()) };
}

pub fn log_error(text: &str) {
    let text = CString::new(text).unwrap_or_default();
    // SAFETY: the format takes one C string.
    unsafe { slurm_error(c"nsscache-krb: %s".as_ptr(), text.as_ptr()) };
}

fn symbol(name: &CStr) -> Option<*mut c_void> {
    // SAFETY: a C string.
    Some(unsafe { dlsym(RTLD_DEFAULT, name.as_ptr()) }).filter(|address| !address.is_null())
}

/// An option of `sbatch`, `srun` or `salloc`, be it from a flag, a variable or the script.
///
/// SPANK has no call for that, so these are the ones that `cli_filter` plugins use. They are
/// looked up, so that a Slurm without them costs only a warning's precision.
pub fn option(name: &CStr) -> Option<CString> {
    type Getter<T> = unsafe extern "C" fn(*mut c_void, *const c_char) -> T;
    let (options, is_set, get) =
        (symbol(c"opt")?, symbol(c"slurm_option_isset")?, symbol(c"slurm_option_get")?);
    // SAFETY: the types are those of `slurm_opt.h`, and `opt` is the program's `slurm_opt_t`. The
    // few bytes of the result are left to the program's end.
    unsafe {
        let is_set = transmute::<*mut c_void, Getter<bool>>(is_set)(options, name.as_ptr());
        let get = transmute::<*mut c_void, Getter<*const c_char>>(get);
        let value = is_set.then(|| get(options, name.as_ptr())).filter(|it| !it.is_null())?;
        Some(CStr::from_ptr(value).into())
    }
}

/// `--begin`, in seconds since 1970.
pub fn begin() -> Option<time_t> {
    type Parser = unsafe extern "C" fn(*const c_char, c_int) -> time_t;
    let (text, parse) = (option(c"begin")?, symbol(c"slurm_parse_time")?);
    // SAFETY: the type is that of `parse_time.h`, and it only reads the string.
    Some(unsafe { transmute::<*mut c_void, Parser>(parse)(text.as_ptr(), 0) }).filter(|&it| it > 0)
}
