//! Ticket-granting tickets, and their encoding as bytes.

use std::ptr::null_mut;

use anyhow::{Result, ensure};
use nsscache_krb_wire::is_one_whole_ticket;

use crate::context::{Owned, as_input, copied};
use crate::{Kerberos, Principal, sys};

/// Its fields are what its holder claims. Only the KDC can read the ticket itself.
#[derive(Clone, PartialEq)]
pub struct Ticket {
    /// With its session key, as a KRB-CRED message that is not encrypted (RFC 6448).
    pub bytes: Vec<u8>,
    pub client: Principal,
    pub starts: u64,
    pub expires: u64,
    /// No renewal carries it past this.
    pub limit: u64,
    pub is_renewable: bool,
    pub is_forwardable: bool,
}

/// The library's list of credentials, which has exactly one.
pub(crate) struct Decoded<'k>(Owned<'k, *mut *mut sys::krb5_creds>);

impl Decoded<'_> {
    pub(crate) fn first(&self) -> &sys::krb5_creds {
        // SAFETY: `decode` has checked that there is one.
        unsafe { &**self.0.value }
    }
}

impl Ticket {
    pub fn from_bytes(kerberos: &Kerberos, bytes: Vec<u8>) -> Result<Self> {
        let decoded = decode(kerberos, &bytes)?;
        let creds = decoded.first();
        // SAFETY: the library has made both.
        let (client, server) = unsafe {
            (kerberos.read_principal(creds.client)?, kerberos.read_principal(creds.server)?)
        };
        ensure!(
            server.realm == client.realm && server.instance_of("krbtgt") == Some(&client.realm),
            "the ticket for {server} is no ticket-granting ticket of {client}"
        );
        // The library reads its times as unsigned, to get past 2038.
        let time = |time: i32| u64::from(time.cast_unsigned());
        let has = |flag: u32| creds.ticket_flags.cast_unsigned() & flag != 0;
        let (times, is_renewable) = (creds.times, has(sys::TKT_FLG_RENEWABLE));
        Ok(Self {
            bytes,
            client,
            starts: time(if times.starttime == 0 { times.authtime } else { times.starttime }),
            expires: time(times.endtime),
            limit: time(times.endtime).max(if is_renewable { time(times.renew_till) } else { 0 }),
            is_renewable,
            is_forwardable: has(sys::TKT_FLG_FORWARDABLE),
        })
    }

    pub fn life(&self) -> u64 {
        self.expires.saturating_sub(self.starts)
    }

    pub(crate) fn decoded<'k>(&self, kerberos: &'k Kerberos) -> Result<Decoded<'k>> {
        decode(kerberos, &self.bytes)
    }

    /// `fill` is a call of the library that fills the credentials it is given, or fails.
    pub(crate) fn filled_by(
        kerberos: &Kerberos,
        fill: impl FnOnce(&mut sys::krb5_creds) -> sys::krb5_error_code,
    ) -> Result<Self> {
        let mut creds = sys::krb5_creds::default();
        kerberos.check(fill(&mut creds))?;
        // SAFETY: the library has filled them.
        let mut creds =
            kerberos.own(creds, |context, it| unsafe { sys::krb5_free_cred_contents(context, it) });
        // SAFETY: null, or the message from below.
        let mut message =
            kerberos.own(null_mut(), |context, it| unsafe { sys::krb5_free_data(context, *it) });
        let keyless = keyless(kerberos)?;
        // SAFETY: without the flags for them, no replay data are asked for.
        let bytes = unsafe {
            let (creds, out) = (&mut creds.value, &mut message.value);
            kerberos.check(sys::krb5_mk_1cred(
                kerberos.0,
                keyless.value,
                creds,
                out,
                null_mut(),
            ))?;
            copied(&*message.value)
        };
        Self::from_bytes(kerberos, bytes)
    }
}

fn decode<'k>(kerberos: &'k Kerberos, bytes: &[u8]) -> Result<Decoded<'k>> {
    ensure!(is_one_whole_ticket(bytes), "it is not one whole ticket");
    let keyless = keyless(kerberos)?;
    let (length, data) = (bytes.len().try_into()?, bytes.as_ptr().cast_mut().cast());
    let message = sys::krb5_data { magic: 0, length, data };
    // SAFETY: null, or the list from below.
    let mut list =
        kerberos.own(null_mut(), |context, it| unsafe { sys::krb5_free_tgt_creds(context, *it) });
    // SAFETY: the message is only read, has the names that the library counts on, and gives a list
    // that ends in a null pointer.
    let has_one = unsafe {
        let (message, out) = (as_input(&message), &mut list.value);
        kerberos.check(sys::krb5_rd_cred(kerberos.0, keyless.value, message, out, null_mut()))?;
        !(*list.value).is_null() && (*list.value.add(1)).is_null()
    };
    ensure!(has_one, "there is not exactly one ticket");
    Ok(Decoded(list))
}

/// With no key and no flags, a KRB-CRED is neither encrypted nor checked for replay.
pub(crate) fn keyless(kerberos: &Kerberos) -> Result<Owned<'_, sys::krb5_auth_context>> {
    let mut auth = kerberos.own(null_mut(), |context, auth| {
        // SAFETY: null, or made below.
        unsafe { sys::krb5_auth_con_free(context, *auth) };
    });
    // SAFETY: the first call makes what the second changes.
    unsafe {
        kerberos.check(sys::krb5_auth_con_init(kerberos.0, &mut auth.value))?;
        kerberos.check(sys::krb5_auth_con_setflags(kerberos.0, auth.value, 0))?;
    }
    Ok(auth)
}
