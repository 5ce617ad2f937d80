//! Fetching one file, unless the copy from an earlier run is still good.

use std::env;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use bzip2::read::MultiBzDecoder;
use nsscache_common::record::first_line;
use nsscache_generation::feed::sha256;
use nsscache_net::Warn;
use nsscache_net::http::{Client, Method, Options, Reply, Request, header};
use nsscache_net::tls::Trust;
use url::{Position, Url};

use crate::config::Settings;
use crate::source::bounds::Bounds;

/// How long a server may be silent.
const PATIENCE: Duration = Duration::from_secs(60);

/// Where the copies are kept between runs. They can hold password hashes.
pub trait Downloads: Sync {
    fn read(&self, name: &str) -> Option<Vec<u8>>;

    fn write(&self, name: &str, content: &[u8]) -> Result<()>;
}

pub struct File {
    /// For messages, and so without any secret.
    pub place: String,
    /// `None` if the server has no such file.
    pub content: Option<Vec<u8>>,
}

/// What a server says when it is told which version we have.
pub enum Answer {
    Unchanged,
    Missing,
    /// With its version, if that can be relied on.
    New(Vec<u8>, Option<String>),
}

pub struct Fetcher<'a> {
    pub settings: Settings<'a>,
    pub directory: &'a str,
    pub bounds: &'a Bounds,
    pub downloads: &'a dyn Downloads,
    pub warn: Warn<'a>,
}

/// A client for one server, and how to word that server's refusals.
pub struct Server<'a> {
    pub client: Client<'a>,
    pub explain: fn(&Reply) -> Option<String>,
    bounds: &'a Bounds,
}

impl<'a> Fetcher<'a> {
    pub fn url(&self, key: &str) -> Result<Url> {
        let url = Url::parse(self.settings.required(key)?)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"));
        url.with_context(|| {
            format!("{}: not of the form https://HOST/PATH", self.settings.place(key))
        })
    }

    /// `source` is what its settings start with. With no `url`, no proxy is used.
    pub fn server(
        &self,
        source: &str,
        url: Option<&Url>,
        ca_file: Option<PathBuf>,
    ) -> Result<Server<'a>> {
        let Self { settings, bounds, warn, .. } = *self;
        let (ca_key, proxy) =
            (format!("{source}_tls_cacertfile"), settings.get(&format!("{source}_http_proxy")));
        let trust = match settings.get(&ca_key).map(Path::new).or(ca_file.as_deref()) {
            None => Trust::system(),
            file => Trust::only(file, None).with_context(|| settings.place(&ca_key))?,
        };
        let options = Options {
            timeout: None,
            idle_timeout: Some(PATIENCE),
            deadline: Some(bounds.deadline()),
            max_reply_bytes: bounds.max_reply_bytes.into(),
            retry: settings.retry(source)?,
            ca_setting: match source {
                "http" => "http_tls_cacertfile",
                "consul" => "consul_tls_cacertfile",
                "s3" => "AWS_CA_BUNDLE",
                _ => "SSL_CERT_FILE",
            },
            identity_setting: None,
        };
        let variable = |name: &str| {
            let own = proxy.filter(|_| matches!(name, "http_proxy" | "https_proxy"));
            own.map(String::from).or_else(|| env::var(name).ok())
        };
        let client = Client::with_variables((trust, None), url, &variable, options, warn)?;
        Ok(Server { client, explain: |_| None, bounds })
    }

    /// `part` tells the files of one map apart.
    pub fn by_http(&self, url: &Url, part: &str) -> Result<File> {
        let server = self.server("http", Some(url), None)?;
        if url.password().is_some() && server.client.travels_in_the_clear(url) {
            (self.warn)(&format!(
                "{}: the password travels without TLS; use https://",
                shown_url(url)
            ));
        }
        self.unless_kept((shown_url(url), url.as_str(), part), |version| {
            let reply = server.get_unless(url, version)?;
            // Many servers make their tags of the time in seconds, so a second change within it would never show.
            let is_recent = header(&reply, "Last-Modified")
                .is_some_and(|it| Some(it) == header(&reply, "Date"));
            Ok(answer_in(reply, !is_recent))
        })
    }

    /// `identity` is all that decides what the server gives. `ask` gets the version of our copy.
    pub fn unless_kept(
        &self,
        (place, identity, part): (String, &str, &str),
        ask: impl FnOnce(Option<&str>) -> Result<Answer>,
    ) -> Result<File> {
        let digest = |text: &str| sha256(text.as_bytes())[..16].to_owned();
        let name = format!(
            "{}-{}",
            self.settings.map.name(),
            digest(&format!("{}/{part}", self.directory))
        );
        let kept = self.downloads.read(&name).unwrap_or_default();
        let (head, copy) = kept.split_at(first_line(&kept).len());
        let mark = |content: &[u8]| format!("{} {} ", digest(identity), sha256(content));
        let version = str::from_utf8(head)
            .ok()
            .and_then(|head| head.strip_prefix(&mark(copy)))
            .map(str::trim_end);
        let content = match ask(version.filter(|it| !it.is_empty())).context(place.clone())? {
            Answer::Missing => return Ok(File { place, content: None }),
            Answer::Unchanged => copy.to_vec(),
            Answer::New(content, version) => {
                let head = format!("{}{}\n", mark(&content), version.unwrap_or_default());
                if let Err(error) =
                    self.downloads.write(&name, &[head.as_bytes(), &content].concat())
                {
                    (self.warn)(&format!("{place} will be fetched again: {error:#}"));
                }
                content
            }
        };
        Ok(File { content: Some(self.unpacked(content).context(place.clone())?), place })
    }

    fn unpacked(&self, content: Vec<u8>) -> Result<Vec<u8>> {
        // After the magic come the block size, and a block or the end.
        if !content.starts_with(b"BZh")
            || !matches!(content.get(4..10), Some(b"1AY&SY" | b"\x17rE8P\x90"))
        {
            return Ok(content);
        }
        let (mut plain, limit) = (Vec::new(), u64::from(self.bounds.max_reply_bytes));
        MultiBzDecoder::new(&content[..])
            .take(limit + 1)
            .read_to_end(&mut plain)
            .context("its bzip2 is damaged or cut short")?;
        self.bounds.count_reply(plain.len() as u64).map(|()| plain)
    }
}

impl Server<'_> {
    /// A version is a header that makes a request conditional.
    pub fn get_unless(&self, url: &Url, version: Option<&str>) -> Result<Reply> {
        let condition = version.and_then(|version| version.split_once(": "));
        let reply = self.get(url, condition.as_slice())?;
        ensure!(reply.status() != 304 || condition.is_some(), "HTTP 304, though we have no copy");
        Ok(reply)
    }

    pub fn get(&self, url: &Url, headers: &[(&str, &str)]) -> Result<Reply> {
        self.send(Method::GET, url, headers, None)
    }

    /// The status is 200, 304 or 404.
    pub fn send(
        &self,
        method: Method,
        url: &Url,
        headers: &[(&str, &str)],
        body: Option<&[u8]>,
    ) -> Result<Reply> {
        let request = Request { method, url, headers, body, token: &|| Ok(None), purpose: "" };
        let reply = self.client.send(&request, |reply| match reply.status().as_u16() {
            200 | 304 | 404 => Ok(reply),
            _ => {
                let reason = (self.explain)(&reply).map(|reason| format!(": {reason}"));
                Err(anyhow!("HTTP {}{}", reply.status(), reason.unwrap_or_default()).into())
            }
        })?;
        self.bounds.count_reply(reply.body().len() as u64).map(|()| reply)
    }
}

pub fn answer_in(reply: Reply, trusts_version: bool) -> Answer {
    let version = [("ETag", "If-None-Match"), ("Last-Modified", "If-Modified-Since")]
        .into_iter()
        .find_map(|(given, asked)| Some(format!("{asked}: {}", header(&reply, given)?)));
    match reply.status().as_u16() {
        304 => Answer::Unchanged,
        404 => Answer::Missing,
        _ => Answer::New(reply.into_body(), version.filter(|_| trusts_version)),
    }
}

/// Without its password and its query.
pub fn shown_url(url: &Url) -> String {
    format!("{}://{}", url.scheme(), &url[Position::BeforeHost..Position::AfterPath])
}
