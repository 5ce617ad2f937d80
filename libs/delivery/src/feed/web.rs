//! A feed on a web server.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use nsscache_common::shown;
use nsscache_net::http::{Client, Method, Options, Reply, Request, header};
use nsscache_net::tls::{Identity, Trust};
use nsscache_net::{Deadline, Failure, Retry, Warn};
use url::Url;

use super::store::{Got, Source, Tag, Wanted};
use crate::small_file;

/// How long a server may be silent, and the time that it has for the smallest file.
const PATIENCE: Duration = Duration::from_secs(10);

/// Below this a reply counts as stalled.
const SLOWEST_BYTES_A_SECOND: u64 = 20_000;

/// A connection that was kept open may be closed just as it is used.
const RETRY: Retry = Retry { attempts: 2, delay: Duration::ZERO };

const MAX_TAG_BYTES: usize = 200;

#[derive(Clone, Default)]
pub struct Credentials {
    pub ca_file: Option<PathBuf>,
    pub token_file: Option<PathBuf>,
    /// A certificate and its key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

/// Requests that end in time, to a web server or a bucket.
pub struct Http<'a> {
    client: Client<'a>,
    token_file: Option<PathBuf>,
    /// The reason in a refusal's body.
    pub explain: fn(&Reply) -> Option<String>,
}

impl<'a> Http<'a> {
    pub fn new(server: &Url, credentials: &Credentials, warn: Warn<'a>) -> Result<Self> {
        let Credentials { ca_file, token_file, identity } = credentials;
        let only = |file: &PathBuf| Trust::only(Some(file), None).with_context(|| shown(file));
        let trust = ca_file.as_ref().map_or_else(|| Ok(Trust::system()), only)?;
        let identity = identity.as_ref().map(|(certificate, key)| {
            small_file::warn_if_open(key, "the client's key", warn);
            Identity::read(certificate, key).with_context(|| shown(certificate))
        });
        let options = Options {
            timeout: None,
            idle_timeout: Some(PATIENCE),
            deadline: None,
            max_reply_bytes: 0,
            retry: RETRY,
            ca_setting: "--ca-file",
            identity_setting: Some("--cert-file"),
        };
        let client = Client::new((trust, identity.transpose()?), Some(server), options, warn)?;
        if let Some(file) = token_file {
            small_file::warn_if_open(file, "the token", warn);
            if client.travels_in_the_clear(server) {
                warn("the token travels without TLS; use https://");
            }
        }
        Ok(Self { client, token_file: token_file.clone(), explain: |_| None })
    }

    pub fn get(&mut self, url: &Url, wanted: &Wanted<'_>) -> Result<Got> {
        let condition = wanted.unless.map(|tag| match tag {
            Tag::Etag(tag) => ("If-None-Match", tag.as_str()),
            Tag::LastModified(date) => ("If-Modified-Since", date.as_str()),
        });
        let accepted: &[_] = if condition.is_some() { &[304, 404] } else { &[404] };
        let limits = (wanted.max_bytes, wanted.deadline);
        let reply = self.send((Method::GET, url), condition.as_slice(), None, limits, accepted)?;
        let value =
            |name| header(&reply, name).filter(|it| it.len() <= MAX_TAG_BYTES).map(String::from);
        let tag = value("ETag").map(Tag::Etag).or(value("Last-Modified").map(Tag::LastModified));
        Ok(match reply.status().as_u16() {
            304 => Got::Unchanged,
            404 => Got::Missing,
            _ => Got::File(reply.into_body(), tag),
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
        let time = PATIENCE + Duration::from_secs(bytes / SLOWEST_BYTES_A_SECOND);
        let why = "the server is stalled, or too slow".into();
        self.client.options.deadline =
            Some(Deadline { at: deadline.min(Instant::now() + time), why });
        // A refusal's reason can be longer than a delta.
        self.client.options.max_reply_bytes = max_bytes.max(4 << 10);
        let token = || self.token_file.as_deref().map(small_file::read_word).transpose();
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
        let mut http = Http::new(root, credentials, warn)?;
        http.explain = |reply| {
            let is_refused = matches!(reply.status().as_u16(), 400 | 401 | 403);
            is_refused.then(|| "check --token-file or --cert-file, and the server's rules".into())
        };
        Ok(Self { http, root: root.clone() })
    }
}

impl Source for Site<'_> {
    fn get(&mut self, wanted: &Wanted<'_>) -> Result<Got> {
        let mut url = self.root.clone();
        let segments = url.path_segments_mut().ok();
        segments.context("the URL has no path")?.pop_if_empty().extend(wanted.path.split('/'));
        self.http.get(&url, wanted)
    }
}
