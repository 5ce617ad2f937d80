//! Mutual authentication by GSSAPI, and the encrypted messages that follow it.

use std::ptr::null_mut;

use anyhow::{Context, Result, anyhow, ensure};
use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext, ServerCtx};
use libgssapi::credential::Cred;
use libgssapi::error::{Error, MajorFlags};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_KRB5_PRINCIPAL};
use nsscache_common::Escaped;

use crate::{Cache, Keytab, Principal, sys};

const NEEDED: CtxFlags = CtxFlags::GSS_C_MUTUAL_FLAG
    .union(CtxFlags::GSS_C_CONF_FLAG)
    .union(CtxFlags::GSS_C_INTEG_FLAG)
    .union(CtxFlags::GSS_C_SEQUENCE_FLAG);

impl Cache<'_> {
    /// For a GSSAPI context. The cache is in use until that is complete.
    pub fn credentials(&self) -> Result<Cred> {
        import(self.0.value, null_mut(), null_mut())
    }
}

pub struct Initiator(ClientCtx);

impl Initiator {
    /// Also returns the token to send. `cache` is in use until the session ends.
    pub fn start(cache: &Cache<'_>, service: &Principal) -> Result<(Self, Vec<u8>)> {
        let cred = cache.credentials()?;
        let name =
            Name::new(service.text.as_bytes(), Some(GSS_NT_KRB5_PRINCIPAL)).map_err(cause)?;
        let mut context = ClientCtx::new(Some(cred), name, NEEDED, Some(GSS_MECH_KRB5));
        let token = context.step(None, None).map_err(cause)?.context("GSSAPI gave no token")?;
        Ok((Self(context), token.to_vec()))
    }

    pub fn finish(mut self, answer: &[u8]) -> Result<Session<ClientCtx>> {
        self.0.step(Some(answer), None).map_err(cause)?;
        Session::new(self.0)
    }
}

pub struct Acceptor {
    pub session: Session<ServerCtx>,
    pub caller: Principal,
    /// The token to send back.
    pub answer: Vec<u8>,
}

impl Acceptor {
    /// Takes a ticket for `service` alone, whatever else the keytab holds.
    pub fn accept(keytab: &Keytab<'_>, service: &Principal, token: &[u8]) -> Result<Self> {
        let kerberos = keytab.handle.kerberos;
        let parsed = kerberos.parse(&service.text)?;
        let cred = import(null_mut(), parsed.value, keytab.handle.value)?;
        let mut context = ServerCtx::new(Some(cred));
        let answer = context.step(token, None).map_err(cause)?;
        let answer = answer.context("the caller does not ask who we are")?.to_vec();
        let session = Session::new(context)?;
        let caller = session.0.source_name().and_then(|name| name.display_name()).map_err(cause)?;
        Ok(Self { caller: kerberos.principal(&caller)?, session, answer })
    }
}

pub struct Session<C>(C);

impl<C: SecurityContext> Session<C> {
    fn new(context: C) -> Result<Self> {
        ensure!(
            context.is_complete() && context.flags().map_err(cause)?.contains(NEEDED),
            "the session is not both mutual and encrypted"
        );
        Ok(Self(context))
    }

    pub fn seal(&mut self, message: &[u8]) -> Result<Vec<u8>> {
        Ok(self.0.wrap(true, message).map_err(cause)?.to_vec())
    }

    pub fn open(&mut self, token: &[u8]) -> Result<Vec<u8>> {
        Ok(self.0.unwrap(token).map_err(cause)?.to_vec())
    }
}

/// Each argument has to be null or open.
fn import(
    cache: sys::krb5_ccache,
    principal: sys::krb5_principal,
    keytab: sys::krb5_keytab,
) -> Result<Cred> {
    let (mut minor, mut cred) = (0, null_mut());
    // SAFETY: the library duplicates what it is given.
    let major =
        unsafe { sys::gss_krb5_import_cred(&mut minor, cache, principal, keytab, &mut cred) };
    if major != 0 {
        return Err(cause(Error { major: MajorFlags::from_bits_retain(major), minor }));
    }
    // SAFETY: it is new, so `Cred` alone will release it.
    Ok(unsafe { Cred::from_c(cred.cast()) })
}

/// Puts the error on one line, without the words that GSSAPI puts before most causes.
fn cause(error: Error) -> anyhow::Error {
    let text = error.to_string();
    let text = text.rsplit("may provide more information").next().unwrap_or_default();
    anyhow!("{}", Escaped(Vec::from_iter(text.split_whitespace()).join(" ").as_bytes()))
}
