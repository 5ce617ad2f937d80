//! The one HTTP client, and its rules.
//!
//! - A redirect is followed only to the same scheme, host and port, since the token goes along.
//! - A lost connection, a timeout and the statuses 408, 429 and 5xx are tried again. After each 429
//!   that names no pause, the next is twice as long.
//! - No cache may answer, unless the request has a `Cache-Control` of its own.
//! - The proxy variables count as in curl, unless the caller knows that the server is near.

mod connector;
mod forwarded;
mod proxy;

use std::cell::Cell;
use std::env;
use std::io::Read;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Error, Result, anyhow, ensure};
use ureq::http::{self, Response};
use ureq::unversioned::resolver::DefaultResolver;
use ureq::{Agent, AsSendBody, Proxy};
use url::Url;

pub use ureq::http::Method;

use crate::tls::{self, Identity, Trust};
use crate::{Deadline, Failure, Retry, Warn};

pub const CACHE_CONTROL: &str = "Cache-Control";

/// With this, S3 sends a client elsewhere. The request has to be signed anew, so that is no redirect to follow.
pub(crate) const REGION_HEADER: &str = "x-amz-bucket-region";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const MAX_REDIRECTS: usize = 5;

/// A longer wait would hold the lock, and revocations, for too long. The next run tries again.
const MAX_PAUSE: Duration = Duration::from_secs(300);

pub type Reply = Response<Vec<u8>>;

#[derive(Default)]
pub struct Options {
    /// How long each request may take, from start to end.
    pub timeout: Option<Duration>,
    /// How long the server may be silent.
    pub idle_timeout: Option<Duration>,
    pub deadline: Option<Deadline>,
    /// The limit of a reply once it is unpacked. A longer one is cut after one more byte.
    pub max_reply_bytes: u64,
    pub retry: Retry,
    /// The setting that names a CA, for messages.
    pub ca_setting: &'static str,
    /// The setting that names a client's certificate, if there is one.
    pub identity_setting: Option<&'static str>,
    /// It takes the place of `http_proxy` and `https_proxy`.
    pub proxy: Option<String>,
}

pub struct Request<'a> {
    pub method: Method,
    pub url: &'a Url,
    pub headers: &'a [(&'a str, &'a str)],
    pub body: Option<&'a [u8]>,
    /// Gives the bearer token, if there is one, anew for each attempt.
    pub token: &'a dyn Fn() -> Result<Option<String>>,
    /// Heads each error and warning, unless it is empty.
    pub purpose: &'a str,
}

impl<'a> Request<'a> {
    /// It has no token and no body.
    pub fn get(url: &'a Url, headers: &'a [(&'a str, &'a str)]) -> Self {
        Self { method: Method::GET, url, headers, body: None, token: &|| Ok(None), purpose: "" }
    }

    fn must_be_current(&self) -> bool {
        self.method == Method::GET && self.headers.iter().all(|(name, _)| *name != CACHE_CONTROL)
    }
}

pub struct Client<'a> {
    agent: Agent,
    /// Names the proxy's variable in messages, if there is a proxy.
    via_proxy: String,
    pub options: Options,
    warn: Warn<'a>,
}

impl<'a> Client<'a> {
    /// `proxy_for` is the server, unless it is to be reached directly whatever the variables say.
    pub fn new(
        (trust, identity): (Trust, Option<Identity>),
        proxy_for: Option<&Url>,
        options: Options,
        warn: Warn<'a>,
    ) -> Result<Self> {
        let variable = |name: &str| {
            let own =
                options.proxy.clone().filter(|_| matches!(name, "http_proxy" | "https_proxy"));
            own.or_else(|| env::var(name).ok())
        };
        let found = proxy_for.map_or(Ok(None), |url| proxy::for_url(url, variable))?;
        let via_proxy = found.as_ref().map(|(name, _)| format!(" through the proxy in ${name}"));
        let proxy = found.map(|(name, url)| {
            Proxy::new(&url).ok().with_context(|| format!("${name} names no proxy that we can use"))
        });
        let connect_timeout = options.timeout.map(|whole| CONNECT_TIMEOUT.max(whole / 4));
        let config = Agent::config_builder()
            .proxy(proxy.transpose()?)
            .user_agent(concat!("nsscachectl/", env!("CARGO_PKG_VERSION")))
            .timeout_connect(connect_timeout.or(options.idle_timeout))
            .timeout_per_read(options.idle_timeout)
            .timeout_per_write(options.idle_timeout)
            .max_redirects(0)
            .http_status_as_error(false);
        let connector = connector::with(tls::client_config(trust, identity)?);
        let agent = Agent::with_parts(config.build(), connector, DefaultResolver::default());
        Ok(Self { agent, via_proxy: via_proxy.unwrap_or_default(), options, warn })
    }

    /// Whether a request for `url` would leave this machine without TLS.
    pub fn travels_in_the_clear(&self, url: &Url) -> bool {
        let is_remote = |proxy: &Proxy| !crate::is_local(proxy.host());
        url.scheme() == "http"
            && (!is_local(url) || self.agent.config().proxy().is_some_and(is_remote))
    }

    /// Gives what `interpret` makes of the reply. That words the errors too, since it knows the service.
    pub fn send<T>(
        &self,
        request: &Request<'_>,
        interpret: impl Fn(Reply) -> Result<T, Failure>,
    ) -> Result<T> {
        let backoff = Cell::new(self.options.retry.delay);
        let attempt = || {
            let reply = self.past_caches(request)?;
            let (status, pause) =
                (reply.status(), header(&reply, "Retry-After").and_then(parse_pause));
            let longer = || backoff.replace((backoff.get() * 2).min(MAX_PAUSE)).min(MAX_PAUSE);
            let pause = pause.or_else(|| (status == 429).then(longer));
            match (interpret(reply), status.as_u16()) {
                (Err(Failure::Permanent(error)), 408 | 429 | 500..) => {
                    Err(retry_later(error, pause))
                }
                (verdict, _) => verdict,
            }
        };
        let Options { retry, deadline, .. } = &self.options;
        retry.run(deadline.as_ref(), self.warn, || {
            attempt().map_err(|failure| match request.purpose {
                "" => failure,
                purpose => failure.context(purpose),
            })
        })
    }

    /// A CDN ignores what a request asks of caches, but admits its copy's age, and has none for a new URL.
    fn past_caches(&self, request: &Request<'_>) -> Result<Reply, Failure> {
        let age = |reply: &Reply| header(reply, "Age")?.parse().ok().filter(|&age: &u64| age > 1);
        let mut reply = self.follow_redirects(request)?;
        // A query may be signed.
        if request.must_be_current() && age(&reply).is_some() && request.url.query().is_none() {
            let (mut url, now) =
                (request.url.clone(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
            url.set_query(Some(&format!("at={}", now.as_millis())));
            reply =
                self.follow_redirects(&Request { url: &url, method: Method::GET, ..*request })?;
        }
        if request.must_be_current() && age(&reply).is_some() {
            let server = request.url.origin().ascii_serialization() + &self.via_proxy;
            (self.warn)(&format!(
                "a cache answers for {server}, though it is told not to; news may come late"
            ));
        }
        Ok(reply)
    }

    fn follow_redirects(&self, request: &Request<'_>) -> Result<Reply, Failure> {
        let (mut url, token) = (request.url.clone(), (request.token)()?);
        for _ in 0..=MAX_REDIRECTS {
            let reply = self.exchange(request, &url, token.as_deref());
            let reply = reply.map_err(|error| self.connection_failure(&url, &error))?;
            match reply.status().as_u16() {
                _ if header(&reply, REGION_HEADER).is_some() => return Ok(reply),
                // The first three would turn a write into a read.
                301..=303 if request.method == Method::GET => url = redirect(&url, &reply)?,
                307 | 308 => url = redirect(&url, &reply)?,
                _ => return Ok(reply),
            }
        }
        Err(anyhow!("too many redirects").into())
    }

    /// A fault of TLS is permanent, and any other is worth another attempt.
    fn connection_failure(&self, url: &Url, error: &ureq::Error) -> Failure {
        let server = url.origin().ascii_serialization() + &self.via_proxy;
        let Options { ca_setting, identity_setting, .. } = self.options;
        let identity = identity_setting.unwrap_or("a client certificate, which we do not send");
        if let ureq::Error::Io(error) = error
            && let Some(cause) = tls::explain(error, ca_setting, identity)
        {
            return anyhow!("{server}: {cause}").into();
        }
        Failure::Temporary(anyhow!("no answer from {server}: {error}"), None)
    }

    fn exchange(
        &self,
        request: &Request<'_>,
        url: &Url,
        token: Option<&str>,
    ) -> Result<Reply, ureq::Error> {
        let mut head = http::Request::builder().method(&request.method).uri(url.as_str());
        if let Some(token) = token {
            head = head.header("Authorization", format!("Bearer {token}"));
        }
        if request.must_be_current() {
            head = head.header(CACHE_CONTROL, "no-cache").header("Pragma", "no-cache");
        }
        for (name, value) in request.headers {
            head = head.header(*name, *value);
        }
        match request.body {
            Some(body) => self.run(head.body(body)?),
            None => self.run(head.body(())?),
        }
    }

    fn run(&self, request: http::Request<impl AsSendBody>) -> Result<Reply, ureq::Error> {
        let Options { timeout, deadline, max_reply_bytes, .. } = &self.options;
        let left = deadline.as_ref().map(|it| it.at.saturating_duration_since(Instant::now()));
        if left.is_some_and(|left| left.is_zero()) {
            return Err(ureq::Error::Timeout(ureq::Timeout::Global));
        }
        let request = self
            .agent
            .configure_request(request)
            .timeout_global(left.into_iter().chain(*timeout).min());
        let (head, body) = self.agent.run(request.build())?.into_parts();
        // `common::limited` is out of reach: the kubectl plugin links this crate, also off Linux.
        let mut bytes = Vec::new();
        body.into_reader().take(max_reply_bytes + 1).read_to_end(&mut bytes)?;
        Ok(Reply::from_parts(head, bytes))
    }
}

/// Sends one request to an issuer of tokens. It is never repeated, since an issuer takes a refresh
/// token that comes twice for a stolen one.
pub fn ask_issuer(
    request: &Request<'_>,
    (trust, ca_setting): (Trust, &'static str),
    timeout: Duration,
) -> Result<Reply> {
    let (timeout, max_reply_bytes) = (Some(timeout), 1 << 20);
    let options = Options { timeout, max_reply_bytes, ca_setting, ..Options::default() };
    let proxy_for = Some(request.url).filter(|url| !is_local(url));
    Client::new((trust, None), proxy_for, options, &|_| {})?.send(request, Ok)
}

/// Whether `url` names this machine.
pub fn is_local(url: &Url) -> bool {
    url.host_str().is_some_and(crate::is_local)
}

pub fn header<'r>(reply: &'r Reply, name: &str) -> Option<&'r str> {
    reply.headers().get(name)?.to_str().ok()
}

/// The server's own time.
pub fn date(reply: &Reply) -> Option<SystemTime> {
    httpdate::parse_http_date(header(reply, "Date")?).ok()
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

/// The failure of a server that cannot answer now, and may have said when it can.
fn retry_later(error: Error, pause: Option<Duration>) -> Failure {
    match pause {
        Some(long) if long > MAX_PAUSE => {
            error.context(format!("the server asks us to wait {} s", long.as_secs())).into()
        }
        pause => Failure::Temporary(error, pause),
    }
}

/// `Retry-After` holds seconds or a date. Microsoft Graph gives fractions too.
fn parse_pause(value: &str) -> Option<Duration> {
    let until = || {
        let date = httpdate::parse_http_date(value).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    value.trim().parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok()).or_else(until)
}
