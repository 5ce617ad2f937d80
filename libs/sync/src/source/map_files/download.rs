//! Fetching one file, unless the copy from an earlier run is still good.

use std::io::ErrorKind;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bzip2::read::MultiBzDecoder;
use nsscache_common::limited;
use nsscache_common::record::first_line;
use nsscache_generation::feed::sha256;
use nsscache_net::Warn;
use nsscache_net::http::{Client, Options, Reply, Request, header};
use url::{Position, Url};

use crate::config::Settings;
use crate::source::bounds::Bounds;

/// How long a server may be silent.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);

/// Where the copies are kept between runs. They can hold password hashes.
pub trait Downloads: Send + Sync {
    fn read(&self, name: &str) -> Option<Vec<u8>>;

    fn write(&self, name: &str, content: &[u8]) -> Result<()>;
}

pub struct File {
    /// It appears in messages, so it holds no secret.
    pub place: String,
    /// It is `None` if the server has no such file.
    pub content: Option<Vec<u8>>,
}

/// What a server says when it is told which version we have.
pub enum Answer {
    Unchanged,
    Missing,
    /// The content, and its version if that can be relied on.
    New(Vec<u8>, Option<String>),
}

pub struct Fetcher<'a> {
    pub settings: Settings<'a>,
    pub directory: &'a str,
    pub bounds: &'a Bounds,
    pub downloads: &'a dyn Downloads,
    pub warn: Warn<'a>,
}

impl<'a> Fetcher<'a> {
    pub fn url(&self, key: &str) -> Result<Url> {
        let (url, place) = (Url::parse(self.settings.required(key)?), self.settings.place(key));
        let url = url.ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.with_context(|| format!("{place}: not of the form https://HOST/PATH"))
    }

    /// `source` is what its settings start with. With no `url`, no proxy is used.
    pub fn server(&self, source: &str, url: Option<&Url>) -> Result<Server<'a>> {
        let Self { settings, bounds, warn, .. } = *self;
        let trust = settings.trust(&format!("{source}_tls_cacertfile"), None)?;
        let ca_setting = match source {
            "http" => "http_tls_cacertfile",
            "consul" => "consul_tls_cacertfile",
            _ => "SSL_CERT_FILE",
        };
        let mut options = self.options(source, ca_setting)?;
        options.proxy = settings.get(&format!("{source}_http_proxy")).map(String::from);
        let client = Client::new((trust, None), url, options, warn)?;
        Ok(Server { client, explain: |_| None, bounds })
    }

    pub fn options(&self, source: &str, ca_setting: &'static str) -> Result<Options> {
        let options = self.bounds.http_options(self.settings.retry(source)?, ca_setting);
        Ok(Options { idle_timeout: Some(IDLE_TIMEOUT), ..options })
    }

    /// A cloud's metadata service answers at once or not at all, and never through a proxy.
    pub fn metadata_server(&self, source: &str, timeout: Duration) -> Result<Server<'a>> {
        let mut server = self.server(source, None)?;
        (server.client.options.timeout, server.client.options.retry.attempts) = (Some(timeout), 1);
        Ok(server)
    }

    /// `part` tells the files of one map apart.
    pub fn by_http(&self, url: &Url, part: &str) -> Result<File> {
        let (server, place) = (self.server("http", Some(url))?, shown_url(url));
        if url.password().is_some() && server.client.travels_in_the_clear(url) {
            (self.warn)(&format!("{place}: the password travels without TLS; use https://"));
        }
        self.download(place, url.as_str(), part, |version| {
            let reply = server.get_if_changed(url, version)?;
            // Many servers make their tags of the time in seconds, which would hide a second change.
            let [modified, now] = ["Last-Modified", "Date"].map(|name| header(&reply, name));
            let is_version_reliable = modified.is_none() || modified != now;
            Ok(answer_in(reply, is_version_reliable))
        })
    }

    /// `identity` is all that decides what the server gives. `ask` gets the version of our copy.
    ///
    /// A copy starts with a line that has digests of the identity and the content, and the version.
    pub fn download(
        &self,
        place: String,
        identity: &str,
        part: &str,
        ask: impl FnOnce(Option<&str>) -> Result<Answer>,
    ) -> Result<File> {
        let digest = |text: &str| sha256(text.as_bytes())[..16].to_owned();
        let digests = |content: &[u8]| format!("{} {} ", digest(identity), sha256(content));
        let map = self.settings.map.name();
        let name = format!("{map}-{}", digest(&format!("{}/{part}", self.directory)));
        let stored = self.downloads.read(&name).unwrap_or_default();
        let (head, copy) = stored.split_at(first_line(&stored).len());
        let version = str::from_utf8(head).ok().and_then(|head| head.strip_prefix(&digests(copy)));
        let version = version.map(str::trim_end).filter(|it| !it.is_empty());
        let content = match ask(version).context(place.clone())? {
            Answer::Missing => return Ok(File { place, content: None }),
            Answer::Unchanged => copy.to_vec(),
            Answer::New(content, version) => {
                let head = format!("{}{}\n", digests(&content), version.unwrap_or_default());
                if let Err(it) = self.downloads.write(&name, &[head.as_bytes(), &content].concat())
                {
                    (self.warn)(&format!("{place} will be fetched again: {it:#}"));
                }
                content
            }
        };
        Ok(File { content: Some(unpack(content, self.bounds).context(place.clone())?), place })
    }
}

/// Unpacks bzip2, and leaves any other content as it is.
pub fn unpack(content: Vec<u8>, bounds: &Bounds) -> Result<Vec<u8>> {
    // After the magic come the block size, and a block or the end.
    let has_block = matches!(content.get(4..10), Some(b"1AY&SY" | b"\x17rE8P\x90"));
    if !content.starts_with(b"BZh") || !has_block {
        return Ok(content);
    }
    let plain = match limited::read(MultiBzDecoder::new(&*content), bounds.max_reply_bytes.into()) {
        Err(error) if error.kind() == ErrorKind::FileTooLarge => return Err(bounds.too_large()),
        plain => plain.context("its bzip2 is damaged or cut short")?,
    };
    bounds.count_reply(plain.len() as u64).map(|()| plain)
}

pub fn answer_in(reply: Reply, is_version_reliable: bool) -> Answer {
    let version = [("ETag", "If-None-Match"), ("Last-Modified", "If-Modified-Since")]
        .into_iter()
        .find_map(|(given, asked)| Some(format!("{asked}: {}", header(&reply, given)?)));
    match reply.status().as_u16() {
        304 => Answer::Unchanged,
        404 => Answer::Missing,
        _ => Answer::New(reply.into_body(), version.filter(|_| is_version_reliable)),
    }
}

/// Leaves out the password and the query.
pub fn shown_url(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}

/// A server that holds files, or hands out the credentials for them.
pub struct Server<'a> {
    pub client: Client<'a>,
    /// Finds the reason in this server's refusals.
    pub explain: fn(&Reply) -> Option<String>,
    pub bounds: &'a Bounds,
}

impl Server<'_> {
    /// A version is a header that makes a request conditional.
    pub fn get_if_changed(&self, url: &Url, version: Option<&str>) -> Result<Reply> {
        let condition = version.and_then(|version| version.split_once(": "));
        let reply = self.get(url, condition.as_slice())?;
        ensure!(reply.status() != 304 || condition.is_some(), "HTTP 304, though we have no copy");
        Ok(reply)
    }

    pub fn get(&self, url: &Url, headers: &[(&str, &str)]) -> Result<Reply> {
        self.send(&Request::get(url, headers))
    }

    /// Any status but 200, 304 and 404 is an error.
    pub fn send(&self, request: &Request<'_>) -> Result<Reply> {
        let reply = self.client.send(request, |reply| match reply.status().as_u16() {
            200 | 304 | 404 => Ok(reply),
            _ => {
                let reason = (self.explain)(&reply).map(|reason| format!(": {reason}"));
                Err(anyhow!("HTTP {}{}", reply.status(), reason.unwrap_or_default()).into())
            }
        })?;
        self.bounds.count_reply(reply.body().len() as u64).map(|()| reply)
    }
}
