//! Requests to a directory that answers in JSON: SCIM, and Microsoft Graph.

mod reply;
mod token;

use std::time::Duration;

use anyhow::{Context, Error, Result};
use nsscache_net::http::{self, Request};
use nsscache_net::tls::Trust;
use nsscache_net::{Failure, Retry, Warn};
use serde_json::Value;
use url::Url;

use crate::config::Settings;
use crate::source::bounds::Bounds;
use reply::json_in;
pub use reply::{Rejection, field};
pub use token::Credentials;
use token::Grant;

pub enum Login {
    Token(String),
    Client(Credentials),
}

/// A server, and how to reach it.
pub struct Service {
    pub base: Url,
    pub login: Login,
    pub media_type: &'static str,
    pub trust: Trust,
    pub ca_setting: &'static str,
    pub retry: Retry,
    /// Of each request. With `None` it is a minute, and with zero there is none.
    pub timeout: Option<Duration>,
}

enum Bearer<'a> {
    Fixed(String),
    Granted(Box<Grant<'a>>),
}

pub struct Client<'a> {
    http: http::Client<'a>,
    bearer: Bearer<'a>,
    media_type: &'static str,
    pub bounds: &'a Bounds,
    /// Whether others can read the token on its way.
    pub is_in_the_clear: bool,
}

/// Reads an http:// or https:// URL.
pub fn url(settings: &Settings<'_>, key: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).with_context(|| settings.place(key))?;
    Some(url)
        .filter(|it| matches!(it.scheme(), "http" | "https"))
        .with_context(|| format!("{}: not of the form https://HOST/PATH", settings.place(key)))
}

impl<'a> Client<'a> {
    pub fn new(service: Service, bounds: &'a Bounds, warn: Warn<'a>) -> Result<Self> {
        let Service { base, login, media_type, trust, ca_setting, retry, timeout } = service;
        let client_for = |url| {
            let mut options = bounds.http_options(retry, ca_setting);
            options.timeout = timeout.or(Some(Duration::from_secs(60))).filter(|it| !it.is_zero());
            http::Client::new((trust.clone(), None), Some(url), options, warn)
        };
        let http = client_for(&base)?;
        let bearer = match &login {
            Login::Token(token) => Bearer::Fixed(token.clone()),
            Login::Client(it) => Bearer::Granted(Grant::new(client_for(&it.url)?, it)?.into()),
        };
        let is_in_the_clear = http.travels_in_the_clear(&base);
        Ok(Self { http, bearer, media_type, bounds, is_in_the_clear })
    }

    /// What comes next has the limits of a whole run.
    pub fn restart_limits(&mut self) {
        self.bounds.restart();
        self.http.options.deadline = Some(self.bounds.deadline());
        if let Bearer::Granted(grant) = &mut self.bearer {
            grant.http.options.deadline = Some(self.bounds.deadline());
        }
    }

    /// The reply's JSON, unless the server calls the request wrong.
    pub fn get(&self, url: &Url) -> Result<Result<Value, Rejection>> {
        let token = || match &self.bearer {
            Bearer::Fixed(token) => Ok(Some(token.clone())),
            Bearer::Granted(grant) => grant.token().map(Some),
        };
        let headers = [("Accept", self.media_type)];
        let purpose = &url[url::Position::BeforeHost..url::Position::AfterPath];
        self.http.send(
            &Request { token: &token, purpose, ..Request::get(url, &headers) },
            |reply| {
                self.bounds.count_reply(reply.body().len() as u64)?;
                let refused = |it| Error::from(it).context("the server refused the token");
                match (json_in(&reply)?, reply.status().as_u16(), &self.bearer) {
                    (outcome, 200 | 400 | 404 | 410 | 413 | 422, _) => Ok(outcome),
                    // A token can be withdrawn before its time.
                    (Err(rejection), 401, Bearer::Granted(grant)) => {
                        grant.forget();
                        Err(Failure::Temporary(refused(rejection), Some(Duration::ZERO)))
                    }
                    (Err(rejection), 401 | 403, _) => Err(refused(rejection).into()),
                    (outcome, ..) => Ok(Ok(outcome.map_err(Error::from)?)),
                }
            },
        )
    }
}
