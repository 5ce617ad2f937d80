//! What the requests to a web server and to a bucket have in common. They all end in time.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nsscache_common::shown;
use nsscache_net::http::{CACHE_CONTROL, Options, Reply, header};
use nsscache_net::tls::Identity;
use nsscache_net::{Deadline, Retry, Warn};

use super::store::{Fetched, FileRequest, IDLE_TIMEOUT, Validator};
use crate::credentials::warn_if_world_readable;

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

impl Credentials {
    pub(super) fn identity(&self, warn: Warn<'_>) -> Result<Option<Identity>> {
        let identity = self.identity.as_ref().map(|(certificate, key)| {
            warn_if_world_readable(key, "the client's key", warn);
            Identity::read(certificate, key).with_context(|| shown(certificate))
        });
        identity.transpose()
    }
}

pub fn options() -> Options {
    Options {
        idle_timeout: Some(IDLE_TIMEOUT),
        retry: RETRY,
        ca_setting: "--ca-file",
        identity_setting: Some("--cert-file"),
        ..Options::default()
    }
}

/// Sets the limits of the next request, which gets and sends at most so many bytes.
pub fn limit(options: &mut Options, (max_bytes, sent): (u64, usize), deadline: Instant) {
    let time =
        IDLE_TIMEOUT + Duration::from_secs((max_bytes + sent as u64) / SLOWEST_BYTES_A_SECOND);
    let why = "the server is stalled, or too slow".into();
    options.deadline = Some(Deadline { at: deadline.min(Instant::now() + time), why });
    // A refusal's reason can be longer than a delta.
    options.max_reply_bytes = max_bytes.max(4 << 10);
}

/// `send` gets the headers, and the statuses that are no error though they are no success.
pub fn get(
    file: &FileRequest<'_>,
    send: impl FnOnce(&[(&str, &str)], &[u16]) -> Result<Reply>,
) -> Result<Fetched> {
    let condition = file.unless.map(|validator| match validator {
        Validator::Etag(etag) => ("If-None-Match", etag.as_str()),
        Validator::LastModified(date) => ("If-Modified-Since", date.as_str()),
    });
    let accepted: &[_] = if condition.is_some() { &[304, 404] } else { &[404] };
    let of_caches = file.may_be_cached.then_some((CACHE_CONTROL, "max-age=31536000"));
    let headers = condition.into_iter().chain(of_caches).chain(file.headers.iter().copied());
    let reply = send(&Vec::from_iter(headers), accepted)?;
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
