//! Requests to a SCIM server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nsscache_net::http::{self, Method, Options, Reply, Request};
use nsscache_net::tls::Trust;
use nsscache_net::{Failure, Warn};
use serde_json::Value;
use url::Url;

use crate::config::Settings;

const MAX_REPLY_BYTES: u64 = 1 << 30;

pub struct Client<'a> {
    http: http::Client<'a>,
    token: String,
}

impl<'a> Client<'a> {
    pub fn read(settings: &Settings<'_>, warn: Warn<'a>) -> Result<Self> {
        let token = settings.secret("scim_auth_token", "NSSCACHE_SCIM_AUTH_TOKEN")?;
        let token = token.with_context(|| {
            format!("{} is not set, nor its file or variable", settings.place("scim_auth_token"))
        })?;
        let timeout = settings.seconds("scim_timeout")?.unwrap_or(Duration::from_secs(60));
        let verifies = settings.switch("scim_verify_ssl", true)?;
        let options = Options {
            trust: if verifies { Trust::system() } else { Trust::Anyone },
            uses_proxy: true,
            timeout: Some(timeout).filter(|timeout| !timeout.is_zero()),
            max_reply_bytes: MAX_REPLY_BYTES,
            retry: settings.retry("scim")?,
        };
        Ok(Self { http: http::Client::new(&options, warn), token: token.trim().into() })
    }

    /// The reply's JSON, or the status with which the server called the request wrong.
    pub fn try_get(&self, url: &Url) -> Result<Result<Value, u16>> {
        let request = Request {
            method: Method::GET,
            url,
            headers: &[("Accept", "application/scim+json")],
            body: None,
            token: &|| Ok(self.token.clone()),
            purpose: &url[url::Position::BeforeHost..url::Position::AfterPath],
        };
        self.http.send(&request, judge)
    }

    pub fn get(&self, url: &Url) -> Result<Value> {
        self.try_get(url)?.map_err(|status| anyhow!("{}: HTTP {status}", url.path()))
    }
}

fn judge(reply: &Reply) -> Result<Result<Value, u16>, Failure> {
    let status = anyhow!("HTTP {}", reply.status());
    match reply.status().as_u16() {
        200 => Ok(Ok(serde_json::from_slice(reply.body()).context("the reply is not JSON")?)),
        wrong @ (400 | 404) => Ok(Err(wrong)),
        401 | 403 => Err(status.context("the server refused the token").into()),
        _ => Err(status.into()),
    }
}
