//! Requests to a SCIM server.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use ureq::Agent;
use ureq::http::Response;
use url::Url;

use crate::config::Settings;
use crate::retry::{Failure, Retry};
use crate::{Progress, tls};

const MAX_REDIRECTS: usize = 5;
const MAX_REPLY_BYTES: u64 = 1 << 30;

pub struct Client<'a> {
    agent: Agent,
    authorization: String,
    retry: Retry,
    progress: &'a dyn Progress,
}

impl<'a> Client<'a> {
    pub fn read(settings: &Settings<'_>, progress: &'a dyn Progress) -> Result<Self> {
        let token = settings.secret("scim_auth_token", "NSSCACHE_SCIM_AUTH_TOKEN")?;
        let token = token.with_context(|| {
            format!("{} is not set, nor its file or variable", settings.place("scim_auth_token"))
        })?;
        let tls = tls::for_http(&tls::system_roots())
            .disable_verification(!settings.switch("scim_verify_ssl", true)?);
        let timeout = settings.seconds("scim_timeout")?.unwrap_or(Duration::from_secs(60));
        let agent = Agent::config_builder()
            .tls_config(tls.build())
            .timeout_global(Some(timeout).filter(|timeout| !timeout.is_zero()))
            .max_redirects(0)
            .http_status_as_error(false);
        Ok(Self {
            agent: agent.build().into(),
            authorization: format!("Bearer {}", token.trim()),
            retry: Retry::read(settings, "scim")?,
            progress,
        })
    }

    /// The reply's JSON, or the status with which the server called the request wrong.
    pub fn try_get(&self, url: &Url) -> Result<Result<Value, u16>> {
        let shown = &url[url::Position::BeforeHost..url::Position::AfterPath];
        let attempt = || self.attempt(url.clone()).map_err(|failure| failure.context(shown));
        self.retry.run(self.progress, attempt)
    }

    pub fn get(&self, url: &Url) -> Result<Value> {
        self.try_get(url)?.map_err(|status| anyhow!("{}: HTTP {status}", url.path()))
    }

    fn attempt(&self, mut url: Url) -> Result<Result<Value, u16>, Failure> {
        let passing = |error: ureq::Error| Failure::Passing(error.into(), None);
        for _ in 0..=MAX_REDIRECTS {
            let request = self
                .agent
                .get(url.as_str())
                .header("Authorization", &self.authorization)
                .header("Accept", "application/scim+json");
            let mut reply = request.call().map_err(passing)?;
            let status = anyhow!("HTTP {}", reply.status());
            match reply.status().as_u16() {
                200 => {
                    let body = reply
                        .body_mut()
                        .with_config()
                        .limit(MAX_REPLY_BYTES)
                        .read_to_vec()
                        .map_err(passing)?;
                    return Ok(Ok(serde_json::from_slice(&body).context("the reply is not JSON")?));
                }
                301..=303 | 307 | 308 => url = redirect(&url, header(&reply, "Location"))?,
                wrong @ (400 | 404) => return Ok(Err(wrong)),
                401 | 403 => return Err(status.context("the server refused the token").into()),
                408 | 429 | 500.. => return Err(Failure::busy(status, reply.headers())),
                _ => return Err(status.into()),
            }
        }
        Err(anyhow!("too many redirects").into())
    }
}

fn header<'r, B>(reply: &'r Response<B>, name: &str) -> Option<&'r str> {
    reply.headers().get(name)?.to_str().ok()
}

fn redirect(from: &Url, location: Option<&str>) -> Result<Url> {
    let to = from.join(location.context("a redirect leads nowhere")?)?;
    ensure!(
        to.origin() == from.origin(),
        "a redirect leads to {}, which must not get the token",
        to.origin().ascii_serialization()
    );
    Ok(to)
}
