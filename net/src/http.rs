//! The one HTTP client, and its rules.
//!
//! - A redirect is followed only to the same scheme, host and port, since the token goes along.
//! - A lost connection, a timeout and the statuses 408, 429 and 5xx are tried again.
//! - The proxy variables count, unless the caller knows that the server is near.

use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result, anyhow, ensure};
use ureq::http::{self, Response};
use ureq::{Agent, Proxy};
use url::{Host, Url};

pub use ureq::http::Method;

use crate::tls::{self, Trust};
use crate::{Failure, Retry, Warn};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;

/// A longer wait would hold the lock, and revocations, for too long. The next run tries again.
const MAX_PAUSE: Duration = Duration::from_secs(300);

pub type Reply = Response<Vec<u8>>;

pub struct Options {
    pub trust: Trust,
    pub uses_proxy: bool,
    /// For each request, from start to end.
    pub timeout: Option<Duration>,
    pub max_reply_bytes: u64,
    pub retry: Retry,
}

pub struct Request<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: Option<&'a [u8]>,
    /// Gives the bearer token, anew for each attempt.
    pub token: &'a dyn Fn() -> Result<String>,
    /// Heads each error and warning.
    pub purpose: &'a str,
}

pub struct Client<'a> {
    agent: Agent,
    max_reply_bytes: u64,
    retry: Retry,
    warn: Warn<'a>,
}

impl<'a> Client<'a> {
    pub fn new(options: &Options, warn: Warn<'a>) -> Self {
        let agent = Agent::config_builder()
            .proxy(Proxy::try_from_env().filter(|_| options.uses_proxy))
            .tls_config(tls::for_http(&options.trust))
            .user_agent(concat!("nsscachectl/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(options.timeout.map(|whole| CONNECT_TIMEOUT.max(whole / 4)))
            .timeout_global(options.timeout)
            .max_redirects(0)
            .http_status_as_error(false);
        let &Options { max_reply_bytes, retry, .. } = options;
        Self { agent: agent.build().into(), max_reply_bytes, retry, warn }
    }

    /// What `judge` makes of the reply. It words the errors too, since it knows the service.
    pub fn send<T>(
        &self,
        request: &Request<'_>,
        judge: impl Fn(&Reply) -> Result<T, Failure>,
    ) -> Result<T> {
        let attempt = || {
            let reply = self.follow_redirects(request)?;
            match (judge(&reply), reply.status().as_u16()) {
                (Err(Failure::Lasting(error)), 408 | 429 | 500..) => Err(busy(error, &reply)),
                (verdict, _) => verdict,
            }
        };
        self.retry.run(self.warn, || attempt().map_err(|failure| failure.context(request.purpose)))
    }

    fn follow_redirects(&self, request: &Request<'_>) -> Result<Reply, Failure> {
        let (mut url, token) = (request.url.clone(), (request.token)()?);
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.exchange(request, &url, &token).map_err(|error| {
                let server = url.origin().ascii_serialization();
                Failure::Passing(anyhow!("no answer from {server}: {error}"), None)
            })?;
            match reply.status().as_u16() {
                // The first three would turn a write into a read.
                301..=303 if request.method == Method::GET => url = redirect(&url, &reply)?,
                307 | 308 => url = redirect(&url, &reply)?,
                _ => return Ok(reply),
            }
        }
        Err(anyhow!("too many redirects").into())
    }

    fn exchange(
        &self,
        request: &Request<'_>,
        url: &Url,
        token: &str,
    ) -> Result<Reply, ureq::Error> {
        let mut head = http::Request::builder()
            .method(&request.method)
            .uri(url.as_str())
            .header("Authorization", format!("Bearer {token}"));
        for (name, value) in request.headers {
            head = head.header(*name, *value);
        }
        let reply = match request.body {
            Some(body) => self.agent.run(head.body(body)?),
            None => self.agent.run(head.body(())?),
        };
        let (head, mut body) = reply?.into_parts();
        let body = body.with_config().limit(self.max_reply_bytes).read_to_vec()?;
        Ok(Reply::from_parts(head, body))
    }
}

/// Whether `url` names this machine.
pub fn is_local(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        name => name == Some(Host::Domain("localhost")),
    }
}

fn header<'r>(reply: &'r Reply, name: &str) -> Option<&'r str> {
    reply.headers().get(name)?.to_str().ok()
}

fn redirect(from: &Url, reply: &Reply) -> Result<Url> {
    let to = from.join(header(reply, "Location").context("a redirect leads nowhere")?)?;
    ensure!(
        to.origin() == from.origin(),
        "a redirect leads to {}, which must not get the token",
        to.origin().ascii_serialization()
    );
    Ok(to)
}

/// Of a server that cannot answer now, and may say when it can.
fn busy(error: Error, reply: &Reply) -> Failure {
    match header(reply, "Retry-After").and_then(parse_pause) {
        Some(long) if long > MAX_PAUSE => {
            error.context(format!("the server asks us to wait {} s", long.as_secs())).into()
        }
        pause => Failure::Passing(error, pause),
    }
}

/// `Retry-After` holds seconds or a date.
fn parse_pause(value: &str) -> Option<Duration> {
    let until = || {
        let date = httpdate::parse_http_date(value).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    value.trim().parse().ok().map(Duration::from_secs).or_else(until)
}
