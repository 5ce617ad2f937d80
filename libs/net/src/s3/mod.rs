//! The one S3 client. Its settings and credentials are those of AWS's own tools.
//!
//! AWS's SDK would bring an async runtime and a second HTTP stack, so `rusty-s3` only signs.

mod keys;
mod profile;
mod reply;
mod roles;
mod sts;

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use rusty_s3::actions::ListObjectsV2;
use rusty_s3::{Bucket, Credentials, S3Action, UrlStyle};
use url::Url;

use crate::Warn;
use crate::http::{self, Method, Options, Reply, Request, header};
use crate::tls::{Identity, Trust};
use profile::Profile;
use reply::{refusal, region_in};

/// How long a request's signature counts.
const VALIDITY: Duration = Duration::from_secs(900);

/// The pauses after each `SlowDown`, which says nothing of how long to wait.
const BACKOFF_MILLIS: [u64; 5] = [200, 400, 800, 1600, 3200];

const MAX_LISTING_PAGES: usize = 100;

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Signed,
    /// A role of the machine may have fewer rights in a public bucket than nobody has.
    AnonymousFirst,
}

#[derive(Clone, Copy)]
pub enum Action<'a> {
    Get(&'a str),
    Put(&'a str, &'a [u8]),
    Delete(&'a str),
    /// The prefix, and where to go on.
    List(&'a str, Option<&'a str>),
}

pub struct Client<'a> {
    pub http: http::Client<'a>,
    bucket: Bucket,
    profile: Profile,
    access: Access,
    signs: bool,
}

impl<'a> Client<'a> {
    pub fn new(
        name: &str,
        access: Access,
        (ca_file, identity): (Option<PathBuf>, Option<Identity>),
        options: Options,
        warn: Warn<'a>,
    ) -> Result<Self> {
        let signs = access == Access::Signed || keys::of_variables().is_some();
        let profile = Profile::chosen()?;
        let bucket = bucket(name, &profile.region(), &profile)?;
        let trust = Trust::of_file(ca_file.or(profile.ca_file()).as_deref())?;
        let http = http::Client::new((trust, identity), Some(bucket.base_url()), options, warn)?;
        Ok(Self { http, bucket, profile, access, signs })
    }

    pub fn url(&self) -> &Url {
        self.bucket.base_url()
    }

    /// A status that is neither a success nor `accepted` is an error.
    pub fn send(
        &mut self,
        action: Action<'_>,
        headers: &[(&str, &str)],
        accepted: &[u16],
    ) -> Result<Reply> {
        let (mut pauses, mut has_moved, mut has_other_keys) = (&BACKOFF_MILLIS[..], false, false);
        let find = || keys::find(&self.profile, self.http.options.deadline.as_ref());
        let mut keys = self.signs.then(find).transpose()?;
        loop {
            let (method, url, body) = self.request(action, keys.as_ref());
            let pause = pauses.split_off_first().map(|&it| Duration::from_millis(it));
            let ends = self.http.options.deadline.as_ref().map(|it| it.at);
            let pause = pause.filter(|&pause| ends.is_none_or(|it| Instant::now() + pause < it));
            let reply = self.http.send(
                &Request { method, body, ..Request::get(&url, headers) },
                |reply| {
                    let is_busy = reply.status() == 503
                        && pause.is_some()
                        && header(&reply, "Retry-After").is_none();
                    let may_pass = matches!(reply.status().as_u16(), 408 | 429 | 500..);
                    if may_pass && !is_busy { Err(refusal(&reply).into()) } else { Ok(reply) }
                },
            )?;
            let status = reply.status().as_u16();
            let region = region_in(&reply).filter(|it| *it != self.bucket.region() && !has_moved);
            match (status, region) {
                _ if reply.status().is_success() || accepted.contains(&status) => {
                    self.signs = keys.is_some();
                    return Ok(reply);
                }
                (503, _) => sleep(pause.unwrap_or_default()),
                (301 | 307 | 400, Some(region)) => {
                    (self.bucket, has_moved) =
                        (bucket(self.bucket.name(), region, &self.profile)?, true);
                }
                (400 | 401 | 403, _) if !has_other_keys => {
                    (keys, has_other_keys) = (self.other_keys(keys, &reply)?, true);
                }
                _ => return Err(refusal(&reply)),
            }
        }
    }

    /// All keys that start with `prefix`.
    pub fn list(&mut self, prefix: &str) -> Result<Vec<String>> {
        let (mut keys, mut token) = (Vec::new(), None::<String>);
        for _ in 0..MAX_LISTING_PAGES {
            let reply = self.send(Action::List(prefix, token.as_deref()), &[], &[])?;
            let page = ListObjectsV2::parse_response(str::from_utf8(reply.body())?)?;
            keys.extend(page.contents.into_iter().map(|object| object.key));
            token = page.next_continuation_token;
            if token.is_none() {
                return Ok(keys);
            }
        }
        bail!("the listing has more than {MAX_LISTING_PAGES} pages")
    }

    /// What to try after the bucket has refused `old`. It fails with that refusal if there is nothing else.
    fn other_keys(&self, old: Option<Credentials>, reply: &Reply) -> Result<Option<Credentials>> {
        match (old, keys::find_anew(&self.profile, self.http.options.deadline.as_ref())) {
            (None, Err(why)) => Err(anyhow!("{:#}; {why:#}", refusal(reply))),
            (old, Ok(new)) if old.as_ref() != Some(&new) => Ok(Some(new)),
            _ if self.access == Access::AnonymousFirst
                && keys::of_variables().is_none()
                && reply.status() == 403 =>
            {
                Ok(None)
            }
            _ => Err(refusal(reply)),
        }
    }

    fn request<'b>(
        &self,
        action: Action<'b>,
        keys: Option<&Credentials>,
    ) -> (Method, Url, Option<&'b [u8]>) {
        match action {
            Action::Get(key) => {
                (Method::GET, self.bucket.get_object(keys, key).sign(VALIDITY), None)
            }
            Action::Put(key, body) => {
                (Method::PUT, self.bucket.put_object(keys, key).sign(VALIDITY), Some(body))
            }
            Action::Delete(key) => {
                (Method::DELETE, self.bucket.delete_object(keys, key).sign(VALIDITY), None)
            }
            Action::List(prefix, token) => {
                let mut list = self.bucket.list_objects_v2(keys);
                list.with_prefix(prefix);
                token.into_iter().for_each(|token| list.with_continuation_token(token));
                (Method::GET, list.sign(VALIDITY), None)
            }
        }
    }
}

fn bucket(name: &str, region: &str, profile: &Profile) -> Result<Bucket> {
    let style = match profile.addressing_style().unwrap_or("auto") {
        "virtual" => UrlStyle::VirtualHost,
        "path" => UrlStyle::Path,
        // AWS's certificate does not cover a name with dots.
        "auto" if profile.own_endpoint("s3").is_some() || name.contains('.') => UrlStyle::Path,
        "auto" => UrlStyle::VirtualHost,
        other => bail!(
            "addressing_style in AWS's configuration: {other:?} is none of auto, virtual and path"
        ),
    };
    Bucket::new(profile.endpoint("s3", region)?, style, name.to_owned(), region.to_owned())
        .context("AWS_ENDPOINT_URL, or the bucket's name")
}
