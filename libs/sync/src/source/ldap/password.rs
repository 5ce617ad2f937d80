//! Checking a user's password by a bind as her.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nsscache_common::Map;

use super::server::Replica;
use super::session::Session;
use super::tls;
use super::uri::Address;
use crate::config::Config;
use crate::progress::DeferredWarnings;
use crate::source::bounds::Bounds;

/// How long a server may be silent before it has the password, and afterwards.
const PATIENCE: [Duration; 2] = [Duration::from_secs(3), Duration::from_secs(10)];

/// The password goes to one server alone, since each try counts towards a lockout.
pub fn check_password(config: &Config, dn: &str, password: &[u8]) -> Result<()> {
    ensure!(
        !dn.is_empty() && !password.is_empty(),
        "a server would take that for an anonymous bind"
    );
    let (settings, bounds) = (config.settings(Map::Passwd), Bounds::read(config)?);
    let (tls, mut failure) =
        (tls::verifying_config(&settings)?, anyhow!("ldap_uri names no server with TLS"));
    for Replica { uri, address, .. } in
        Replica::read_all(&settings, &bounds, &DeferredWarnings::default())?
    {
        if matches!(address, Address::Socket(_)) {
            continue;
        }
        match Session::open(&address, (Some(&tls), false), Some(PATIENCE[0]), &bounds) {
            Ok(session) => return bind(session, dn, password).context(uri),
            Err(cause) => failure = anyhow!("{uri}: {:#}", cause.error()),
        }
    }
    Err(failure)
}

fn bind(mut session: Session<'_>, dn: &str, password: &[u8]) -> Result<()> {
    session.configure_timeout(Some(PATIENCE[1]));
    let result = session.bind_as_user(dn, password).map_err(|it| anyhow!("{:#}", it.error()))?;
    // A server may let a password through that has to be changed first, and then allow nothing else.
    let is_usable = result.code == 0 && !result.must_change_password;
    session.close();
    match result.code {
        _ if is_usable => Ok(()),
        0 => bail!("the password has to be changed"),
        _ => Err(result.error("binding", "the server refuses")),
    }
}
