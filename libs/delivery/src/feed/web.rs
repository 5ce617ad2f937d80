//! A feed on a web server.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nsscache_common::shown;
use nsscache_net::http::{CACHE_CONTROL, Client, Method, Options, Reply, Request, header};
use nsscache_net::tls::{Identity, Trust};
use nsscache_net::{Deadline, Failure, Retry, Warn};
use url::Url;

use super::store::{Fetched, FileRequest, IDLE_TIMEOUT, Source, Validator};
use crate::credentials::{read_word, warn_if_world_readable};

/// Below this a reply counts as stalled.
const SLOWEST_BYTES_A_SECOND: u64 = 20_000;

/// A connection that was kept open may be closed just as it is used.
const RETRY: Retry = Retry { attempts: 2, delay: Duration::ZERO };

const MAX_VALIDATOR_BYTES: usize = 200;

#[derive(Clone, Default)]
pub struct Credentials {
    pub ca_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Gives the reason for a refusal, from its status or its body.
type Explain = fn(&Reply) -> Option<String>;

/// A client for a web server or a bucket, whose requests all end in time.
pub struct Http<'a> {
    client: Client<'a>,
    token_file: Option<PathBuf>,
    explain: Explain,
}

impl<'a> Http<'a> {
    pub fn new(
        server: &Url,
        given: &Credentials,
        explain: Explain,
        warn: Warn<'a>,
    ) -> Result<Self> {
        let Credentials { ca_file, token_file, identity } = given;
        let trust = Trust::of_file(ca_file.as_deref())?;
        let identity = identity.as_ref().map(|(certificate, key)| {
            warn_if_world_readable(key, "the client's key", warn);
            Identity::read(certificate, key).with_context(|| shown(certificate))
        });
        let options = Options {
            idle_timeout: Some(IDLE_TIMEOUT),
            retry: RETRY,
            ca_setting: "--ca-file",
            identity_setting: Some("--cert-file"),
            ..Options::default()
        };
        let client = Client::new((trust, identity.transpose()?), Some(server), options, warn)?;
        if let Some(file) = token_file {
            warn_if_world_readable(file, "the token", warn);
            if client.travels_in_the_clear(server) {
                warn("the token travels without TLS; use https://");
            }
        }
        Ok(Self { client, token_file: token_file.clone(), explain })
    }

    pub fn get(&mut self, url: &Url, file: &FileRequest<'_>) -> Result<Fetched> {
        let condition = file.unless.map(|validator| match validator {
            Validator::Etag(etag) => ("If-None-Match", etag.as_str()),
            Validator::LastModified(date) => ("If-Modified-Since", date.as_str()),
        });
        let accepted: &[_] = if condition.is_some() { &[304, 404] } else { &[404] };
        let limits = (file.max_bytes, file.deadline);
        let of_caches = file.may_be_cached.then_some((CACHE_CONTROL, "max-age=31536000"));
        let headers = Vec::from_iter(
            condition.into_iter().chain(of_caches).chain(file.headers.iter().copied()),
        );
        let reply = self.send((Method::GET, url), &headers, None, limits, accepted)?;
        let value = |name| header(&reply, name).filter(|it| it.len() <= MAX_VALIDATOR_BYTES);
        let etag = value("ETag").map(|etag| Validator::Etag(etag.into()));
        let date = value("Last-Modified").map(|date| Validator::LastModified(date.into()));
        Ok(match reply.status().as_u16() {
            304 => Fetched::Unchanged,
            404 => Fetched::Missing,
            _ if reply.body().len() as u64 > file.max_bytes => Fetched::TooLarge,
            _ => Fetched::File(reply.into_body(), etag.or(date)),
        })
    }

    /// A status that is neither a success nor `accepted` is an error.
    pub fn send(
        &mut self,
        (method, url): (Method, &Url),
        headers: &[(&str, &str)],
        body: Option<&[u8]>,
        (max_bytes, deadline): (u64, Instant),
        accepted: &[u16],
    ) -> Result<Reply> {
        let bytes = max_bytes + body.map_or(0, |body| body.len() as u64);
        let time = IDLE_TIMEOUT + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND);
        let why = "the server is stalled, or too slow".into();
        self.client.options.deadline =
            Some(Deadline { at: deadline.min(Instant::now() + time), why });
        // A refusal's reason can be longer than a delta.
        self.client.options.max_reply_bytes = max_bytes.max(4 << 10);
        let token = || self.token_file.as_deref().map(read_word).transpose();
        let request = Request { method, url, headers, body, token: &token, purpose: "" };
        self.client.send(&request, |reply| {
            let status = reply.status();
            if status.is_success() || accepted.contains(&status.as_u16()) {
                return Ok(reply);
            }
            let reason = (self.explain)(&reply).map(|reason| format!(": {reason}"));
            Err(Failure::from(anyhow!("HTTP {status}{}", reason.unwrap_or_default())))
        })
    }
}

pub struct Site<'a> {
    http: Http<'a>,
    root: Url,
}

impl<'a> Site<'a> {
    pub fn new(root: &Url, credentials: &Credentials, warn: Warn<'a>) -> Result<Self> {
        let explain: Explain = |reply| {
            let is_refused = matches!(reply.status().as_u16(), 400 | 401 | 403);
            is_refused.then(|| "check --token-file or --cert-file, and the server's rules".into())
        };
        Ok(Self { http: Http::new(root, credentials, explain, warn)?, root: root.clone() })
    }
}

impl Source for Site<'_> {
    fn get(&mut self, file: &FileRequest<'_>) -> Result<Fetched> {
        let mut url = self.root.clone();
        let segments = url.path_segments_mut().ok();
        segments.context("the URL has no path")?.pop_if_empty().extend(file.path.split('/'));
        self.http.get(&url, file)
    }
}
