//! The `ldap_tls_*` settings.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use nsscache_net::tls::{self, ClientConfig, Trust, Verifier};

use crate::config::Settings;

pub fn config(settings: &Settings<'_>) -> Result<Arc<ClientConfig>> {
    let path = |key| settings.get(key).map(Path::new);
    let at = |key| move || settings.place(key);
    let demand = "ldap_tls_require_cert";
    let trust = match settings.get(demand).unwrap_or("demand").to_lowercase().as_str() {
        "never" | "allow" => Trust::Anyone,
        "try" | "demand" | "hard" => {
            Trust::file_and_folder(path("ldap_tls_cacertfile"), path("ldap_tls_cacertdir"))
        }
        other => bail!("{}: {other:?} is none of never, allow, try, demand and hard", at(demand)()),
    };
    let verifier = Verifier::new(trust).with_context(at("ldap_tls_cacertfile"))?;
    let read_identity = |certificate| -> Result<_> {
        let chain = tls::certificates(certificate).with_context(at("ldap_tls_certfile"))?;
        let key = tls::private_key(path("ldap_tls_keyfile").unwrap_or(certificate));
        Ok((chain, key.with_context(at("ldap_tls_keyfile"))?))
    };
    let identity = path("ldap_tls_certfile").map(read_identity).transpose()?;
    tls::client_config(verifier, identity).with_context(at("ldap_tls_certfile"))
}
