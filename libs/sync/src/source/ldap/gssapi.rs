//! The SASL bind by Kerberos (RFC 4752). Kerberos encrypts the session, unless TLS does.

use std::io;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};
use nsscache_common::shown;
use nsscache_kerberos::{Cache, Kerberos, Keytab};
use nsscache_net::{Failure, variable};

use super::session::Session;
use super::wire::{Layer, MAX_PACKET_BYTES};
use crate::config::Settings;

const IN_PROGRESS: u64 = 14;

/// The bits of the security layers.
const NO_LAYER: u8 = 1;
const ENCRYPTION: u8 = 4;

/// No mechanism of Kerberos adds more to a message.
const OVERHEAD_BYTES: usize = 256;

const DOING: &str = "binding by GSSAPI";
const TO_CHECK: &str = "the principal, the server's keytab";

pub struct Gssapi<'a> {
    /// Whom to act as. It may be empty.
    identity: &'a str,
    keytab: Option<&'a str>,
    principal: Option<&'a str>,
}

struct Encryption {
    context: ClientCtx,
    max_plain_bytes: usize,
}

impl<'a> Gssapi<'a> {
    pub fn read(settings: &Settings<'a>, identity: &'a str) -> Self {
        Self {
            identity,
            keytab: settings.get("ldap_krb5_keytab"),
            principal: settings.get("ldap_krb5_principal"),
        }
    }

    /// `credentials` gives the BER for one of our tokens.
    pub fn bind(
        &self,
        session: &mut Session<'_>,
        host: &str,
        credentials: &dyn Fn(&[u8]) -> Vec<u8>,
    ) -> Result<(), Failure> {
        let (kerberos, binding, has_tls) =
            (Kerberos::new()?, session.channel_binding(), session.is_secured);
        let failed = |error: anyhow::Error| {
            let advice = "run kinit, or name a keytab in ldap_krb5_keytab or KRB5_CLIENT_KTNAME";
            Failure::OfThisServer(anyhow!(
                "{DOING} to ldap/{host}: {}; {advice}",
                format!("{error:#}").trim()
            ))
        };
        let start = |cache: Option<&Cache<'_>>| {
            let service =
                Name::new(format!("ldap@{host}").as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE))?;
            let mut flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_SEQUENCE_FLAG;
            flags.set(CtxFlags::GSS_C_CONF_FLAG | CtxFlags::GSS_C_INTEG_FLAG, !has_tls);
            let mut context = ClientCtx::new(
                cache.map(Cache::credentials).transpose()?,
                service,
                flags,
                Some(GSS_MECH_KRB5),
            );
            let token = context.step(None, binding.as_deref())?;
            anyhow::Ok((context, token))
        };
        let with_keytab = |path: &str| {
            let cache =
                self.log_in(&kerberos, Path::new(path.strip_prefix("FILE:").unwrap_or(path)))?;
            anyhow::Ok((start(Some(&cache))?, Some(cache)))
        };
        // By itself the library tries only a keytab's first name, which in Active Directory may get no ticket.
        let started = match (self.keytab, variable(&["KRB5_CLIENT_KTNAME"])) {
            (Some(path), _) => with_keytab(path),
            (None, Some(path)) if self.principal.is_some() => with_keytab(&path),
            (None, path) => start(None)
                .map(|it| (it, None))
                .or_else(|error| path.map_or(Err(error), |it| with_keytab(&it))),
        };
        let ((mut context, mut token), _cache) = started.map_err(failed)?;

        let offer = loop {
            let result = session.bind("", credentials(token.as_deref().unwrap_or_default()))?;
            if result.code != IN_PROGRESS {
                result.check_sasl_bind(DOING, TO_CHECK)?;
                return Err(anyhow!("{DOING}: the server stopped half-way").into());
            } else if context.is_complete() {
                // The offer of layers has to come from the server that has just proved who it is.
                break context.unwrap(&result.challenge).context(DOING)?;
            }
            token = context
                .step(Some(&result.challenge), binding.as_deref())
                .map_err(|it| failed(it.into()))?;
        };
        let &[layers, a, b, c] = &offer[..] else {
            return Err(anyhow!("{DOING}: the server's offer is malformed").into());
        };
        if !has_tls && layers & ENCRYPTION == 0 {
            let advice = "use ldaps://, or set ldap_tls_starttls";
            return Err(Failure::OfThisServer(anyhow!(
                "{DOING}: the server offers no encryption; {advice}"
            )));
        }
        let mut choice = if has_tls { 0 } else { MAX_PACKET_BYTES }.to_be_bytes();
        choice[0] = if has_tls { NO_LAYER } else { ENCRYPTION };
        let choice =
            context.wrap(false, &[&choice, self.identity.as_bytes()].concat()).context(DOING)?;
        session.bind("", credentials(&choice))?.check_sasl_bind(DOING, TO_CHECK)?;
        if !has_tls {
            let max_plain_bytes = (u32::from_be_bytes([0, a, b, c]) as usize)
                .saturating_sub(OVERHEAD_BYTES)
                .max(OVERHEAD_BYTES);
            session.encrypt_with(Box::new(Encryption { context, max_plain_bytes }));
        }
        Ok(())
    }

    fn log_in<'k>(&self, kerberos: &'k Kerberos, path: &Path) -> Result<Cache<'k>> {
        let keytab = Keytab::read(kerberos, path)?;
        let named = self.principal.map(|it| kerberos.principal(it.as_bytes())).transpose()?;
        let principal = named.as_ref().or(keytab.own_principal());
        Ok(keytab.log_in(principal.with_context(|| format!("{} has no key", shown(path)))?)?.0)
    }
}

impl Layer for Encryption {
    fn seal(&mut self, plain: &[u8]) -> io::Result<(Vec<u8>, usize)> {
        let plain = &plain[..plain.len().min(self.max_plain_bytes)];
        Ok((self.context.wrap(true, plain).map_err(io::Error::other)?.to_vec(), plain.len()))
    }

    fn open(&mut self, packet: &[u8]) -> io::Result<Vec<u8>> {
        Ok(self.context.unwrap(packet).map_err(io::Error::other)?.to_vec())
    }
}
