//! A file of long-term keys.

use std::ffi::CString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{null, null_mut};
use std::slice;

use anyhow::{Context, Result};
use nix::unistd::gethostname;
use nsscache_common::shown;

use crate::context::Owned;
use crate::{Cache, Kerberos, Principal, Ticket, sys};

pub struct Keytab<'k> {
    pub(crate) handle: Owned<'k, sys::krb5_keytab>,
    /// The newest key comes first.
    pub keys: Vec<Key>,
}

pub struct Key {
    pub principal: Principal,
    version: u32,
    pub secret: Vec<u8>,
}

impl<'k> Keytab<'k> {
    pub fn read(kerberos: &'k Kerberos, path: &Path) -> Result<Self> {
        let name = CString::new([b"FILE:", path.as_os_str().as_bytes()].concat())?;
        let mut handle = kerberos.own(null_mut(), |context, it: &mut sys::krb5_keytab| {
            if !it.is_null() {
                // SAFETY: it is open, and not used again.
                unsafe { sys::krb5_kt_close(context, *it) };
            }
        });
        // SAFETY: a C string, and a place for the result.
        let code = unsafe { sys::krb5_kt_resolve(kerberos.0, name.as_ptr(), &mut handle.value) };
        kerberos.check(code)?;
        let mut keys = keys(&handle).with_context(|| shown(path))?;
        keys.sort_by_key(|key| u32::MAX - key.version);
        Ok(Self { handle, keys })
    }

    /// The name under which this machine gets a ticket. In Active Directory `host/NAME` only names a service.
    pub fn own_principal(&self) -> Option<&Principal> {
        let host = gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let rank = |it: &&Principal| {
            let is_host =
                it.instance_of("host").map(|name| name.eq_ignore_ascii_case(host.as_bytes()));
            (it.is_machine(&host), is_host == Some(true), it.machine().is_some(), is_host.is_some())
        };
        self.keys.iter().rev().map(|key| &key.principal).max_by_key(rank)
    }

    /// A cache with the principal's ticket, which never reaches a file.
    pub fn log_in(&self, principal: &Principal) -> Result<(Cache<'k>, Ticket)> {
        let (ticket, cache) = (self.ticket_of(principal)?, Cache::in_memory(self.handle.kerberos)?);
        cache.fill(&ticket)?;
        Ok((cache, ticket))
    }

    /// Gets a ticket with the principal's key, as `kinit -k` does.
    fn ticket_of(&self, principal: &Principal) -> Result<Ticket> {
        let (kerberos, keytab) = (self.handle.kerberos, self.handle.value);
        let parsed = kerberos.parse(&principal.text)?;
        Ticket::filled_by(kerberos, |creds| {
            let (client, service, options) = (parsed.value, null(), null_mut());
            // SAFETY: the keytab is open, and the service and the options may be null.
            unsafe {
                sys::krb5_get_init_creds_keytab(
                    kerberos.0, creds, client, keytab, 0, service, options,
                )
            }
        })
        .with_context(|| format!("getting a ticket for {principal}"))
    }
}

fn keys(handle: &Owned<'_, sys::krb5_keytab>) -> Result<Vec<Key>> {
    let (kerberos, keytab) = (handle.kerberos, handle.value);
    let (mut cursor, mut keys) = (null_mut(), Vec::new());
    // SAFETY: the keytab is open, an entry is read only once filled and is then freed, and the
    // cursor is ended once.
    unsafe {
        kerberos.check(sys::krb5_kt_start_seq_get(kerberos.0, keytab, &mut cursor))?;
        let ending = loop {
            let mut entry = sys::krb5_keytab_entry::default();
            match sys::krb5_kt_next_entry(kerberos.0, keytab, &mut entry, &mut cursor) {
                0 => {}
                sys::KRB5_KT_END => break Ok(()),
                code => break kerberos.check(code),
            }
            if let Ok(principal) = kerberos.read_principal(entry.principal)
                && entry.key.length > 0
            {
                let secret = slice::from_raw_parts(entry.key.contents, entry.key.length as usize);
                keys.push(Key { principal, version: entry.vno, secret: secret.into() });
            }
            sys::krb5_free_keytab_entry_contents(kerberos.0, &mut entry);
        };
        sys::krb5_kt_end_seq_get(kerberos.0, keytab, &mut cursor);
        ending.map(|()| keys)
    }
}
