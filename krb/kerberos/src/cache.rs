//! Credential caches.

use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::Result;

use crate::context::{Owned, as_input};
use crate::{Kerberos, Principal, Ticket, sys};

pub struct Cache<'k>(pub(crate) Owned<'k, sys::krb5_ccache>);

fn close(context: sys::krb5_context, cache: &mut sys::krb5_ccache) {
    if !cache.is_null() {
        // SAFETY: it is open, and not used again.
        unsafe { sys::krb5_cc_close(context, *cache) };
    }
}

fn destroy(context: sys::krb5_context, cache: &mut sys::krb5_ccache) {
    if !cache.is_null() {
        // SAFETY: it is open, and not used again.
        unsafe { sys::krb5_cc_destroy(context, *cache) };
    }
}

impl<'k> Cache<'k> {
    /// The cache that `klist` shows.
    pub fn of_user(kerberos: &'k Kerberos) -> Result<Self> {
        let mut cache = kerberos.own(null_mut(), close);
        // SAFETY: a place for the result.
        kerberos.check(unsafe { sys::krb5_cc_default(kerberos.0, &mut cache.value) })?;
        Ok(Self(cache))
    }

    pub fn in_memory(kerberos: &'k Kerberos) -> Result<Self> {
        let (mut cache, kind) = (kerberos.own(null_mut(), destroy), c"MEMORY".as_ptr());
        // SAFETY: a C string, no hint, and a place for the result.
        kerberos.check(unsafe {
            sys::krb5_cc_new_unique(kerberos.0, kind, null(), &mut cache.value)
        })?;
        Ok(Self(cache))
    }

    pub fn in_file(kerberos: &'k Kerberos, path: &Path) -> Result<Self> {
        let name = CString::new([b"FILE:", path.as_os_str().as_bytes()].concat())?;
        let mut cache = kerberos.own(null_mut(), close);
        // SAFETY: a C string, and a place for the result.
        let code = unsafe { sys::krb5_cc_resolve(kerberos.0, name.as_ptr(), &mut cache.value) };
        kerberos.check(code)?;
        Ok(Self(cache))
    }

    /// Replaces the cache's contents with this ticket.
    pub fn fill(&self, ticket: &Ticket) -> Result<()> {
        self.fill_with(ticket.decoded(self.0.kerberos)?.first())
    }

    pub(crate) fn fill_with(&self, creds: &sys::krb5_creds) -> Result<()> {
        let (kerberos, cache) = (self.0.kerberos, self.0.value);
        // SAFETY: the cache is open, and both calls copy from `creds`.
        unsafe {
            kerberos.check(sys::krb5_cc_initialize(kerberos.0, cache, creds.client))?;
            kerberos.check(sys::krb5_cc_store_cred(kerberos.0, cache, as_input(creds)))
        }
    }

    /// The ticket-granting ticket of its owner's own realm, expired or not.
    pub fn ticket(&self) -> Result<Ticket> {
        let (kerberos, cache) = (self.0.kerberos, self.0.value);
        let mut owner = kerberos.no_principal();
        // SAFETY: the cache is open, and the library fills `owner`.
        let Principal { realm, .. } = unsafe {
            kerberos.check(sys::krb5_cc_get_principal(kerberos.0, cache, &mut owner.value))?;
            kerberos.read_principal(owner.value)?
        };
        let server = [&b"krbtgt/"[..], &realm, b"@", &realm, b"\0"].concat();
        let server = kerberos.parse(CStr::from_bytes_with_nul(&server)?)?;
        let mut wanted =
            sys::krb5_creds { client: owner.value, server: server.value, ..Default::default() };
        Ticket::filled_by(kerberos, |found| {
            // SAFETY: with no flags, only the two principals of `wanted` are read.
            unsafe { sys::krb5_cc_retrieve_cred(kerberos.0, cache, 0, &mut wanted, found) }
        })
    }
}
