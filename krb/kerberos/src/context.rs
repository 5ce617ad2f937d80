//! The library's context, the memory that it allocates, and principals.

use std::ffi::{CStr, CString};
use std::ptr::{self, null_mut};
use std::slice;

use anyhow::{Context, Result, anyhow, ensure};
use nsscache_common::Escaped;

use crate::sys;

/// The library's state, for one thread. Whatever borrows it was allocated through it.
pub struct Kerberos(pub(crate) sys::krb5_context);

/// What the library has allocated, and how it is freed.
pub(crate) struct Owned<'k, T> {
    pub(crate) kerberos: &'k Kerberos,
    pub(crate) value: T,
    free: fn(sys::krb5_context, &mut T),
}

impl<T> Drop for Owned<'_, T> {
    fn drop(&mut self) {
        (self.free)(self.kerberos.0, &mut self.value);
    }
}

/// A name as Kerberos spells it, with its realm.
#[derive(Clone, PartialEq)]
pub struct Principal {
    pub(crate) text: CString,
    parts: Vec<Vec<u8>>,
    pub realm: Vec<u8>,
}

impl Principal {
    /// `NAME`, if this is `service/NAME`.
    pub fn instance_of(&self, service: &str) -> Option<&[u8]> {
        match &self.parts[..] {
            [first, name] if first == service.as_bytes() => Some(name),
            _ => None,
        }
    }

    /// `NAME`, if this is `NAME$`, as Active Directory calls a machine's account.
    pub fn machine(&self) -> Option<&[u8]> {
        if let [name] = &self.parts[..] { name.strip_suffix(b"$") } else { None }
    }

    /// Whether this is the account of the machine `host`, whose name it may have only the start of.
    pub fn is_machine(&self, host: &str) -> bool {
        const MAX_BYTES: usize = 15;
        let short = host.split('.').next().unwrap_or_default().as_bytes();
        let names = [short, &short[..short.len().min(MAX_BYTES)]];
        self.machine().is_some_and(|name| names.iter().any(|it| it.eq_ignore_ascii_case(name)))
    }
}

impl std::fmt::Display for Principal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Escaped(self.text.as_bytes()).fmt(f)
    }
}

impl Kerberos {
    pub fn new() -> Result<Self> {
        let mut context = null_mut();
        // SAFETY: the library fills the pointer, or fails.
        let code = unsafe { sys::krb5_init_context(&mut context) };
        let kerberos = Self(if code == 0 { context } else { null_mut() });
        kerberos.check(code).context("reading krb5.conf")?;
        Ok(kerberos)
    }

    pub fn principal(&self, text: &[u8]) -> Result<Principal> {
        let parsed = self.parse(&CString::new(text)?)?;
        // SAFETY: it has just been parsed.
        unsafe { self.read_principal(parsed.value) }
    }

    /// `service/host` in the host's realm. DNS is not asked for another name.
    pub fn service(&self, service: &str, host: &str) -> Result<Principal> {
        let c_host = CString::new(host)?;
        let mut realms = self.own(null_mut(), |context, realms| {
            // SAFETY: null, or the list from below.
            unsafe { sys::krb5_free_host_realm(context, *realms) };
        });
        // SAFETY: on success the list has at least one string, which is empty for "the default".
        let realm = unsafe {
            self.check(sys::krb5_get_host_realm(self.0, c_host.as_ptr(), &mut realms.value))?;
            CStr::from_ptr(*realms.value).to_bytes()
        };
        let at: &[u8] = if realm.is_empty() { b"" } else { b"@" };
        self.principal(&[format!("{service}/{host}").as_bytes(), at, realm].concat())
    }

    /// The user's name by `auth_to_local` in `krb5.conf`.
    pub fn local_name(&self, principal: &Principal) -> Option<Vec<u8>> {
        let (parsed, mut name) = (self.parse(&principal.text).ok()?, [0_u8; 1024]);
        // SAFETY: the size is the buffer's.
        let code = unsafe {
            sys::krb5_aname_to_localname(self.0, parsed.value, 1024, name.as_mut_ptr().cast())
        };
        self.check(code).ok()?;
        Some(CStr::from_bytes_until_nul(&name).ok()?.to_bytes().into())
    }

    pub(crate) fn own<T>(&self, value: T, free: fn(sys::krb5_context, &mut T)) -> Owned<'_, T> {
        Owned { kerberos: self, value, free }
    }

    pub(crate) fn check(&self, code: sys::krb5_error_code) -> Result<()> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: both take a null context too, and the first always gives a string.
        unsafe {
            let message = sys::krb5_get_error_message(self.0, code);
            let error = anyhow!("{}", Escaped(CStr::from_ptr(message).to_bytes()));
            sys::krb5_free_error_message(self.0, message);
            Err(error)
        }
    }

    pub(crate) fn no_principal(&self) -> Owned<'_, sys::krb5_principal> {
        // SAFETY: null, or what the library has put there.
        self.own(null_mut(), |context, it| unsafe { sys::krb5_free_principal(context, *it) })
    }

    pub(crate) fn parse(&self, text: &CStr) -> Result<Owned<'_, sys::krb5_principal>> {
        let mut parsed = self.no_principal();
        // SAFETY: a C string, and a place for the result.
        self.check(unsafe { sys::krb5_parse_name(self.0, text.as_ptr(), &mut parsed.value) })?;
        Ok(parsed)
    }

    /// # Safety
    /// `principal` is null, or one that the library has made.
    pub(crate) unsafe fn read_principal(
        &self,
        principal: sys::krb5_principal,
    ) -> Result<Principal> {
        ensure!(!principal.is_null(), "a principal is missing");
        let mut unparsed = null_mut();
        // SAFETY: by the caller's promise; `length` counts the elements of `data`.
        unsafe {
            self.check(sys::krb5_unparse_name(self.0, principal, &mut unparsed))?;
            let text = CStr::from_ptr(unparsed).into();
            sys::krb5_free_unparsed_name(self.0, unparsed);
            let parts = (0..(*principal).length as usize).map(|at| &*(*principal).data.add(at));
            let parts = parts.map(|part| copied(part)).collect();
            Ok(Principal { text, parts, realm: copied(&(*principal).realm) })
        }
    }
}

impl Drop for Kerberos {
    fn drop(&mut self) {
        // SAFETY: null or ours, and nothing borrows it any more.
        unsafe { sys::krb5_free_context(self.0) };
    }
}

/// # Safety
/// The library has filled `data`.
pub(crate) unsafe fn copied(data: &sys::krb5_data) -> Vec<u8> {
    if data.length == 0 {
        return Vec::new();
    }
    // SAFETY: by the caller's promise.
    unsafe { slice::from_raw_parts(data.data.cast(), data.length as usize) }.into()
}

/// The library takes many things as mutable that it only reads.
pub(crate) fn as_input<T>(value: &T) -> *mut T {
    ptr::from_ref(value).cast_mut()
}
