//! The SASL bind by Kerberos (RFC 4752). TLS protects the session, so SASL adds no layer.

use anyhow::{Context, anyhow};
use libgssapi::context::{ClientCtx, CtxFlags, SecurityContext};
use libgssapi::name::Name;
use libgssapi::oid::{GSS_MECH_KRB5, GSS_NT_HOSTBASED_SERVICE};
use nsscache_net::Failure;

use super::session::Session;

const IN_PROGRESS: u64 = 14;

/// We choose no security layer, and so no buffer for one.
const NO_LAYER: [u8; 4] = [1, 0, 0, 0];

const DOING: &str = "binding by GSSAPI";
const TO_CHECK: &str = "the principal, the server's keytab";

/// `credentials` gives the BER for one of our tokens.
pub fn bind(
    session: &mut Session<'_>,
    host: &str,
    identity: &str,
    credentials: &dyn Fn(&[u8]) -> Vec<u8>,
) -> Result<(), Failure> {
    let binding = session.channel_binding();
    let mut exchange = |token: &[u8]| {
        let result = session.bind("", credentials(token))?;
        if result.code == IN_PROGRESS {
            return Ok(result.challenge);
        }
        result.check_sasl_bind(DOING, TO_CHECK)?;
        Err(Failure::from(anyhow!("{DOING}: the server stopped half-way")))
    };
    let service = Name::new(format!("ldap@{host}").as_bytes(), Some(GSS_NT_HOSTBASED_SERVICE))
        .context(DOING)?;
    let flags = CtxFlags::GSS_C_MUTUAL_FLAG | CtxFlags::GSS_C_SEQUENCE_FLAG;
    let mut context = ClientCtx::new(None, service, flags, Some(GSS_MECH_KRB5));
    let mut challenge = None::<Vec<u8>>;
    while !context.is_complete() {
        let token = context.step(challenge.as_deref(), binding.as_deref()).map_err(|error| {
            let advice = "run kinit, or name a keytab in KRB5_CLIENT_KTNAME";
            let error = anyhow!("{DOING} to ldap/{host}: {}; {advice}", error.to_string().trim());
            Failure::OfThisServer(error)
        })?;
        challenge = Some(exchange(token.as_deref().unwrap_or_default())?);
    }
    // The offer of layers has to come from the server that has just proved who it is.
    context.unwrap(&challenge.unwrap_or_default()).context(DOING)?;
    let choice = context.wrap(false, &[&NO_LAYER, identity.as_bytes()].concat()).context(DOING)?;
    session.bind("", credentials(&choice))?.check_sasl_bind(DOING, TO_CHECK)
}
