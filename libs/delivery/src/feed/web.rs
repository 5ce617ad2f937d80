//! A feed on a web server.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use nsscache_net::http::{Client, Request};
use nsscache_net::tls::Trust;
use nsscache_net::{Failure, Warn};
use url::Url;

use super::requests::{self, Credentials};
use super::store::{Fetched, FileRequest, Source};
use crate::credentials::{read_word, warn_if_world_readable};

pub struct Site<'a> {
    client: Client<'a>,
    token_file: Option<PathBuf>,
    root: Url,
}

impl<'a> Site<'a> {
    pub fn new(root: &Url, given: &Credentials, warn: Warn<'a>) -> Result<Self> {
        let tls = (Trust::of_file(given.ca_file.as_deref())?, given.identity(warn)?);
        let client = Client::new(tls, Some(root), requests::options(), warn)?;
        if let Some(file) = &given.token_file {
            warn_if_world_readable(file, "the token", warn);
            if client.travels_in_the_clear(root) {
                warn("the token travels without TLS; use https://");
            }
        }
        Ok(Self { client, token_file: given.token_file.clone(), root: root.clone() })
    }
}

impl Source for Site<'_> {
    fn get(&mut self, file: &FileRequest<'_>) -> Result<Fetched> {
        let mut url = self.root.clone();
        let segments = url.path_segments_mut().ok();
        segments.context("the URL has no path")?.pop_if_empty().extend(file.path.split('/'));
        requests::limit(&mut self.client.options, (file.max_bytes, 0), file.deadline);
        let token = || self.token_file.as_deref().map(read_word).transpose();
        requests::get(file, |headers, accepted| {
            self.client.send(&Request { token: &token, ..Request::get(&url, headers) }, |reply| {
                let status = reply.status();
                if status.is_success() || accepted.contains(&status.as_u16()) {
                    return Ok(reply);
                }
                let is_refused = matches!(status.as_u16(), 400 | 401 | 403);
                let advice = if is_refused {
                    ": check --token-file or --cert-file, and the server's rules"
                } else {
                    ""
                };
                Err(Failure::from(anyhow!("HTTP {status}{advice}")))
            })
        })
    }
}
