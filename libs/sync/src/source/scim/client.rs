//! Requests to a SCIM server.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nsscache_common::Escaped;
use nsscache_net::http::{self, Method, Options, Reply, Request};
use nsscache_net::tls::Trust;
use nsscache_net::{Failure, Warn};
use serde_json::Value;
use url::Url;

use super::resource::field;
use crate::config::Settings;
use crate::source::bounds::Bounds;

const MAX_DETAIL_BYTES: usize = 500;

/// The status with which a server calls a request wrong, and its reason.
#[derive(Debug)]
pub struct Rejection(String);

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Rejection {}

pub struct Client<'a> {
    http: http::Client<'a>,
    token: String,
    pub bounds: &'a Bounds,
    /// The warning, if others can read the token on its way.
    pub exposure: Option<String>,
}

impl<'a> Client<'a> {
    pub fn read(settings: &Settings<'_>, bounds: &'a Bounds, warn: Warn<'a>) -> Result<Self> {
        let token = settings.secret("scim_auth_token", "NSSCACHE_SCIM_AUTH_TOKEN")?;
        let token = token.with_context(|| {
            format!("{} is not set, nor its file or variable", settings.place("scim_auth_token"))
        })?;
        let base = Url::parse(settings.required("scim_base_url")?)
            .with_context(|| settings.place("scim_base_url"))?;
        ensure!(
            !token.trim().contains(char::is_control),
            "{}: the token has a line break or another control character in it",
            settings.place("scim_auth_token")
        );
        ensure!(
            matches!(base.scheme(), "http" | "https"),
            "{}: not of the form https://HOST/PATH",
            settings.place("scim_base_url")
        );
        let timeout = settings.seconds("scim_timeout")?.unwrap_or(Duration::from_secs(60));
        let ca_setting = "scim_tls_cacertfile";
        let trust = match (settings.switch("scim_verify_ssl", true)?, settings.get(ca_setting)) {
            (false, _) => Trust::Anyone,
            (true, None) => Trust::system(),
            (true, file) => Trust::only(file.map(Path::new), None)
                .with_context(|| settings.place(ca_setting))?,
        };
        let options = Options {
            timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            idle_timeout: None,
            deadline: Some(bounds.deadline()),
            max_reply_bytes: bounds.max_reply_bytes.into(),
            retry: settings.retry("scim")?,
            ca_setting,
            identity_setting: None,
        };
        let http = http::Client::new((trust, None), Some(&base), options, warn)?;
        let exposure = http.travels_in_the_clear(&base).then(|| {
            format!(
                "{}: the token travels without TLS; use https://",
                settings.place("scim_base_url")
            )
        });
        Ok(Self { http, token: token.trim().into(), bounds, exposure })
    }

    /// The reply's JSON, unless the server calls the request wrong.
    pub fn get(&self, url: &Url) -> Result<Result<Value, Rejection>> {
        let request = Request {
            method: Method::GET,
            url,
            headers: &[("Accept", "application/scim+json")],
            body: None,
            token: &|| Ok(Some(self.token.clone())),
            purpose: &url[url::Position::BeforeHost..url::Position::AfterPath],
        };
        self.http.send(&request, |reply| {
            self.bounds.count_reply(reply.body().len() as u64)?;
            judge(&reply)
        })
    }
}

fn judge(reply: &Reply) -> Result<Result<Value, Rejection>, Failure> {
    let body = serde_json::from_slice::<Value>(reply.body());
    if reply.status() == 200 {
        return Ok(Ok(body.context("the reply is not JSON")?));
    }
    let detail =
        body.as_ref().ok().and_then(|body| field(body, "detail")?.as_str()).map(|detail| {
            format!(": {}", Escaped(&detail.as_bytes()[..detail.len().min(MAX_DETAIL_BYTES)]))
        });
    let status = format!("HTTP {}{}", reply.status(), detail.unwrap_or_default());
    match reply.status().as_u16() {
        400 | 404 | 413 | 422 => Ok(Err(Rejection(status))),
        401 | 403 => Err(anyhow!(status).context("the server refused the token").into()),
        _ => Err(anyhow!(status).into()),
    }
}
