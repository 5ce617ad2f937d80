//! Requests to a SCIM server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nsscache_common::Escaped;
use nsscache_net::http::{self, Reply, Request};
use nsscache_net::tls::Trust;
use nsscache_net::{Failure, Warn};
use serde_json::Value;
use url::Url;

use super::resource::field;
use crate::config::Settings;
use crate::source::bounds::Bounds;

const CA_SETTING: &str = "scim_tls_cacertfile";
const MAX_DETAIL_BYTES: usize = 500;

/// The status with which a server calls a request wrong, and its reason.
pub type Rejection = anyhow::Error;

pub struct Client<'a> {
    http: http::Client<'a>,
    token: String,
    pub bounds: &'a Bounds,
    /// The warning, if others can read the token on its way.
    pub cleartext_warning: Option<String>,
}

pub fn is_the_same(a: &Settings<'_>, b: &Settings<'_>) -> bool {
    const KEYS: &str =
        "auth_token auth_token_file timeout verify_ssl tls_cacertfile retry_max retry_delay";
    KEYS.split(' ').map(|key| format!("scim_{key}")).all(|key| a.get(&key) == b.get(&key))
}

impl<'a> Client<'a> {
    pub fn read(settings: &Settings<'_>, bounds: &'a Bounds, warn: Warn<'a>) -> Result<Self> {
        let (token, place) = (read_token(settings)?, settings.place("scim_base_url"));
        let base = Url::parse(settings.required("scim_base_url")?).context(place.clone())?;
        let is_http = matches!(base.scheme(), "http" | "https");
        ensure!(is_http, "{place}: not of the form https://HOST/PATH");
        let timeout = settings.seconds("scim_timeout")?.unwrap_or(Duration::from_secs(60));
        let trust = match settings.switch("scim_verify_ssl", true)? {
            true => settings.trust(CA_SETTING, None)?,
            false => Trust::Anyone,
        };
        let mut options = bounds.http_options(settings.retry("scim")?, CA_SETTING);
        options.timeout = Some(timeout).filter(|timeout| !timeout.is_zero());
        let http = http::Client::new((trust, None), Some(&base), options, warn)?;
        let warning = format!("{place}: the token travels without TLS; use https://");
        let cleartext_warning = http.travels_in_the_clear(&base).then_some(warning);
        Ok(Self { http, token, bounds, cleartext_warning })
    }

    /// The reply's JSON, unless the server calls the request wrong.
    pub fn get(&self, url: &Url) -> Result<Result<Value, Rejection>> {
        let request = Request {
            token: &|| Ok(Some(self.token.clone())),
            purpose: &url[url::Position::BeforeHost..url::Position::AfterPath],
            ..Request::get(url, &[("Accept", "application/scim+json")])
        };
        self.http.send(&request, |reply| {
            self.bounds.count_reply(reply.body().len() as u64)?;
            json_in(&reply)
        })
    }
}

fn read_token(settings: &Settings<'_>) -> Result<String> {
    let place = settings.place("scim_auth_token");
    let token = settings.secret("scim_auth_token", "NSSCACHE_SCIM_AUTH_TOKEN")?;
    let token = token.with_context(|| format!("{place} is not set, nor its file or variable"))?;
    let is_plain = !token.trim().contains(char::is_control);
    ensure!(is_plain, "{place}: the token has a line break or another control character in it");
    Ok(token.trim().into())
}

fn json_in(reply: &Reply) -> Result<Result<Value, Rejection>, Failure> {
    let body = parse(reply.body());
    if reply.status() == 200 {
        return Ok(Ok(body.context("the reply is not JSON")?));
    }
    let detail = body.as_ref().ok().and_then(|body| field(body, "detail")?.as_str());
    let detail = detail.map(|it| &it.as_bytes()[..it.len().min(MAX_DETAIL_BYTES)]);
    let detail = detail.map(|it| format!(": {}", Escaped(it)));
    let error = anyhow!("HTTP {}{}", reply.status(), detail.unwrap_or_default());
    match reply.status().as_u16() {
        400 | 404 | 413 | 422 => Ok(Err(error)),
        401 | 403 => Err(error.context("the server refused the token").into()),
        _ => Err(error.into()),
    }
}

/// A name that was cut in the middle of a character must not spoil the page of a thousand users.
fn parse(json: &[u8]) -> serde_json::Result<Value> {
    serde_json::from_slice(json)
        .or_else(|_| serde_json::from_str(&without_halves(&String::from_utf8_lossy(json))))
}

/// Puts the replacement character in place of each escape that is half a surrogate pair.
fn without_halves(json: &str) -> String {
    let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
    let (mut mended, mut rest) = (String::with_capacity(json.len()), json);
    while let Some((before, escape)) = rest.find('\\').map(|at| rest.split_at(at)) {
        let (length, is_half) = match (unit(escape), escape.get(6..).and_then(unit)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => (12, false),
            (Some(0xd800..0xe000), _) => (6, true),
            _ => (escape.chars().take(2).map(char::len_utf8).sum(), false),
        };
        mended.extend([before, if is_half { "\u{fffd}" } else { &escape[..length] }]);
        rest = &escape[length..];
    }
    mended + rest
}

#[cfg(test)]
mod tests {
    #[test]
    fn half_a_character_spoils_only_itself() {
        let json =
            [&br#"["a\ud83d", "\ude00\ud83d\ude00", "\\ud83d", ""#[..], b"\xf0\x9f\"]"].concat();
        let expected = ["a\u{fffd}", "\u{fffd}\u{1f600}", "\\ud83d", "\u{fffd}"];
        assert_eq!(super::parse(&json).unwrap(), serde_json::json!(expected));
    }
}
