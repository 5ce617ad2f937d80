//! Asking the KDC to renew or forward a ticket.

use std::ptr::null;

use anyhow::{Result, ensure};

use crate::context::copied;
use crate::ticket::keyless;
use crate::{Cache, Kerberos, Ticket, sys};

impl Ticket {
    pub fn renewed(&self, kerberos: &Kerberos) -> Result<Self> {
        let (decoded, cache) = (self.decoded(kerberos)?, Cache::in_memory(kerberos)?);
        cache.fill_with(decoded.first())?;
        let client = decoded.first().client;
        Self::filled_by(kerberos, |renewed| {
            // SAFETY: the cache is open, and no service name means the ticket-granting one.
            unsafe {
                sys::krb5_get_renewed_creds(kerberos.0, renewed, client, cache.0.value, null())
            }
        })
    }

    /// A new ticket with the same powers, and a session key of its own.
    pub fn forwarded(&self, kerberos: &Kerberos) -> Result<Self> {
        forward(kerberos, self.decoded(kerberos)?.first())
    }

    /// A new ticket that ends by `expires` for good.
    pub fn shortened(&self, kerberos: &Kerberos, expires: u64) -> Result<Self> {
        let decoded = self.decoded(kerberos)?;
        // The library asks the KDC for the flags and times that it finds beside the ticket.
        let mut asked = *decoded.first();
        asked.ticket_flags &= !(sys::TKT_FLG_RENEWABLE | sys::TKT_FLG_MAY_POSTDATE).cast_signed();
        asked.times.endtime = (expires.min(self.expires) as u32).cast_signed();
        asked.times.renew_till = 0;
        let short = forward(kerberos, &asked)?;
        ensure!(
            !short.is_renewable && short.expires <= expires,
            "the KDC would only issue a ticket that is renewable, or longer than asked"
        );
        Ok(short)
    }
}

fn forward(kerberos: &Kerberos, creds: &sys::krb5_creds) -> Result<Ticket> {
    let (cache, keyless) = (Cache::in_memory(kerberos)?, keyless(kerberos)?);
    cache.fill_with(creds)?;
    let mut message = kerberos.own(sys::krb5_data::default(), |context, message| {
        // SAFETY: empty, or filled below.
        unsafe { sys::krb5_free_data_contents(context, message) };
    });
    // SAFETY: everything is the library's own. A host is needed only for a ticket with addresses,
    // which is then an error.
    let bytes = unsafe {
        kerberos.check(sys::krb5_fwd_tgt_creds(
            kerberos.0,
            keyless.value,
            null(),
            creds.client,
            creds.server,
            cache.0.value,
            1,
            &mut message.value,
        ))?;
        copied(&message.value)
    };
    Ticket::from_bytes(kerberos, bytes)
}
