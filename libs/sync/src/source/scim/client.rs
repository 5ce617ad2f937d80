//! What the settings say of a SCIM server.

use anyhow::{Context, Result, ensure};
use nsscache_net::Warn;
use nsscache_net::tls::Trust;

use crate::config::Settings;
use crate::source::bounds::Bounds;
use crate::source::rest::{self, Client, Credentials, Login, Service};

const CA_SETTING: &str = "scim_tls_cacertfile";
const TOKEN_URL: &str = "scim_token_url";

pub fn is_the_same(a: &Settings<'_>, b: &Settings<'_>) -> bool {
    const KEYS: &str = "auth_token auth_token_file timeout verify_ssl tls_cacertfile retry_max retry_delay \
        token_url client_id client_secret client_secret_file scope";
    KEYS.split_whitespace().map(|key| format!("scim_{key}")).all(|key| a.get(&key) == b.get(&key))
}

pub fn connect<'a>(
    settings: &Settings<'_>,
    bounds: &'a Bounds,
    warn: Warn<'a>,
) -> Result<Client<'a>> {
    let service = Service {
        login: login(settings)?,
        base: rest::url(settings, "scim_base_url", settings.required("scim_base_url")?)?,
        media_type: "application/scim+json",
        timeout: settings.seconds("scim_timeout")?,
        trust: match settings.switch("scim_verify_ssl", true)? {
            true => settings.trust(CA_SETTING, None)?,
            false => Trust::Anyone,
        },
        ca_setting: CA_SETTING,
        retry: settings.retry("scim")?,
    };
    Client::new(service, bounds, warn)
}

fn login(settings: &Settings<'_>) -> Result<Login> {
    if let Some(url) = settings.get(TOKEN_URL) {
        let url = (rest::url(settings, TOKEN_URL, url)?, TOKEN_URL);
        return Credentials::read(settings, "scim", url, settings.get("scim_scope"))
            .map(Login::Client);
    }
    let place = settings.place("scim_auth_token");
    let token = settings.secret("scim_auth_token", "NSSCACHE_SCIM_AUTH_TOKEN")?;
    let token = token.with_context(|| format!("{place} is not set, nor its file or variable"))?;
    let is_plain = !token.trim().contains(char::is_control);
    ensure!(is_plain, "{place}: the token has a line break or another control character in it");
    Ok(Login::Token(token.trim().into()))
}
