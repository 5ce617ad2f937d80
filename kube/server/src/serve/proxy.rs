//! Standing in front of an API server that cannot be given a webhook.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::header::HeaderValue;
use hyper::upgrade::{self, OnUpgrade};
use hyper::{Method, Request, StatusCode, Uri, Version};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use nsscache_common::access::Door;
use nsscache_net::pod;
use nsscache_net::tls::{self};
use nsscache_sso_service::counters::REVIEWS;
use nsscache_sso_service::flags::Sources;
use nsscache_sso_service::identity::{Authenticator, Grant, Refusal};
use nsscache_sso_service::output::log;
use nsscache_sso_service::serve::{
    Listening, Peer, Reply, Session, TIMEOUT, audit, metrics, renewed, reply,
};
use serde_json::json;
use tokio::io::copy_bidirectional_with_sizes;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::headers;

/// Every other path is the API server's.
const OWN_PATHS: &str = "/nsscache";

const NO_IMPERSONATION: &str = "the proxy does not pass on impersonation, such as --as; `nsscache-kube why` checks a user's rights";

/// How often each open request is checked again.
const RECHECK_PERIOD: Duration = Duration::from_secs(1);

/// Until a new map has its index they are slow. One at a time leaves the other threads to requests.
static RECHECKS: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());

/// After this long a recheck goes ahead out of turn, since a cut matters more than they do.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(2);

const TUNNEL_BUFFER_BYTES: usize = 8 << 10;
const MAX_IDLE_CONNECTIONS: usize = 64;

/// Check tokens as the webhook does, and forward each request in its user's name
///
/// An open watch, log or exec is cut when its user loses a group or her account. /nsscache/healthz,
/// /nsscache/readyz and /nsscache/metrics are the proxy's own. Each decision is one line of JSON on
/// standard output.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscache-kube proxy --policy /srv/policy --listen :8443 \
                        --cert tls.crt --key tls.key")]
pub struct Args {
    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    listening: Listening,

    /// The API server [default: that of this pod]
    #[arg(long, value_name = "URL")]
    server: Option<String>,

    /// The token of an account that may impersonate; read again when it changes [default: the pod's]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,

    /// The API server's CA [default: the pod's, or else the system's]
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

struct Upstream {
    client: Client<HttpsConnector<HttpConnector>, Incoming>,
    /// It does not end in a slash.
    server: String,
    authorization: watch::Receiver<HeaderValue>,
}

/// A request that is not over. It lives as long as its reply, or the tunnel that it has opened.
struct Open {
    grant: Grant,
    request: String,
}

struct Proxy {
    authenticator: &'static Authenticator,
    upstream: &'static Upstream,
    peer: Peer,
    /// HTTP/1.1 has one at a time.
    open: Mutex<Weak<Open>>,
    tunnel: Mutex<Option<(Arc<Open>, OnUpgrade, OnUpgrade)>>,
}

pub fn run(args: Args) -> Result<()> {
    let upstream: &Upstream = Box::leak(Upstream::new(&args)?.into());
    let authenticator = Authenticator::start(args.sources, Door::Kubectl)?;
    args.listening.serve(None, move |peer| Proxy {
        authenticator,
        upstream,
        peer,
        open: Mutex::default(),
        tunnel: Mutex::default(),
    })
}

impl Upstream {
    fn new(args: &Args) -> Result<Self> {
        let server = args.server.clone().or_else(pod::api_server);
        let server = server.context("outside a pod, give --server and --token-file")?;
        let is_plain = |uri: Uri| uri.scheme_str() == Some("https") && uri.query().is_none();
        ensure!(server.parse().is_ok_and(is_plain), "{server:?} is no plain https:// URL");
        let trust = pod::trust(args.ca_file.as_deref())?;
        let mut plain = HttpConnector::new();
        plain.enforce_http(false);
        plain.set_nodelay(true);
        plain.set_connect_timeout(Some(TIMEOUT));
        plain.set_keepalive(Some(Duration::from_secs(30)));
        let client = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_idle_timeout(Duration::from_secs(60))
            .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
            .build(HttpsConnector::from((plain, tls::client_config(trust, None)?)));
        let token_file = args.token_file.clone().unwrap_or(pod::file("token"));
        let authorization = renewed::follow(vec![token_file], |files| {
            let token = str::from_utf8(&files[0])?.trim_start_matches('\u{feff}').trim();
            let is_one_word = !token.is_empty() && token.bytes().all(|it| it.is_ascii_graphic());
            ensure!(is_one_word, "it has to hold one token");
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))?;
            value.set_sensitive(true);
            Ok(value)
        })?;
        Ok(Self { client, server: server.trim_end_matches('/').into(), authorization })
    }
}

impl Session for Proxy {
    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let (path, start) = (request.uri().path(), Instant::now());
        let own = path.strip_prefix(OWN_PATHS);
        if let Some(reply) = own.and_then(|path| metrics::answer(path, self.authenticator)) {
            return reply;
        } else if request.method() == Method::CONNECT || !path.starts_with('/') {
            return failure(StatusCode::BAD_REQUEST, "BadRequest", "the request names no path");
        }
        let line = format!("{} {path:.1024}", request.method());
        let outcome = match headers::bearer_token(request.headers()) {
            Some(token) => self.authenticator.authenticate(&token).await,
            None => Err("the request has no bearer token".to_owned().into()),
        };
        // It must never run as the caller instead.
        let impersonates = outcome.is_ok()
            && request.headers().keys().any(|it| it.as_str().starts_with("impersonate-"));
        let outcome = outcome.and_then(|grant| match impersonates {
            true => Err(Refusal {
                why: NO_IMPERSONATION.into(),
                issuer: Some(grant.issuer),
                user: Some(grant.user.name),
            }),
            false => Ok(grant),
        });
        audit::decision(self.peer.address, Some(&line), &outcome);
        REVIEWS.record(start);
        let open = match outcome {
            Ok(grant) => Arc::new(Open { grant, request: line }),
            Err(refusal) if impersonates => {
                return failure(StatusCode::FORBIDDEN, "Forbidden", &refusal.why);
            }
            Err(refusal) => return failure(StatusCode::UNAUTHORIZED, "Unauthorized", &refusal.why),
        };
        *lock(&self.open) = Arc::downgrade(&open);
        self.forward(request, open).await.unwrap_or_else(|error| {
            let why = format!("the proxy got no answer from the API server: {error:#}");
            log(&why);
            failure(StatusCode::BAD_GATEWAY, "ServiceUnavailable", &why)
        })
    }

    async fn afterwards(&self) {
        let Some((_open, near, far)) = lock(&self.tunnel).take() else { return };
        if let (Ok(near), Ok(far)) = (near.await, far.await) {
            let (near, far) = (&mut TokioIo::new(near), &mut TokioIo::new(far));
            // However it ends, both sides are closed.
            let size = TUNNEL_BUFFER_BYTES;
            let _ = copy_bidirectional_with_sizes(near, far, size, size).await;
        }
    }

    async fn revoked(&self) {
        loop {
            sleep(RECHECK_PERIOD).await;
            if lock(&self.open).strong_count() == 0 {
                continue;
            }
            let turn = timeout(MAX_WAIT_FOR_TURN, RECHECKS.lock()).await;
            let Some(open) = lock(&self.open).upgrade() else { continue };
            if let Some(why) = self.authenticator.revocation(&open.grant) {
                // Writing the audit line can stall.
                drop(turn);
                return audit::cut(self.peer.address, &open.request, &open.grant, &why);
            }
        }
    }
}

impl Proxy {
    async fn forward(&self, mut request: Request<Incoming>, open: Arc<Open>) -> Result<Reply> {
        // First, or a client could name our own headers in `Connection`.
        let wants_upgrade = headers::drop_those_of_one_hop(request.headers_mut());
        let near = wants_upgrade.then(|| upgrade::on(&mut request));
        let own_token = self.upstream.authorization.borrow().clone();
        headers::impersonate(request.headers_mut(), &open.grant, self.peer.address, own_token)?;
        let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
        *request.uri_mut() = [&self.upstream.server, target].concat().try_into()?;
        *request.version_mut() = Version::HTTP_11;

        let mut reply = self.upstream.client.request(request).await?;
        headers::drop_those_of_one_hop(reply.headers_mut());
        if reply.status() == StatusCode::UNAUTHORIZED {
            // Passed on, it would send the user to log in again, for nothing.
            anyhow::bail!("it does not accept the proxy's own token");
        } else if reply.status() == StatusCode::SWITCHING_PROTOCOLS {
            let near = near.context("it switches protocols unasked")?;
            *lock(&self.tunnel) = Some((open.clone(), near, upgrade::on(&mut reply)));
        }
        let holding_it_open = move |error| {
            let _ = &open;
            error
        };
        Ok(reply.map(|body| body.map_err(holding_it_open).boxed()))
    }
}

/// In the form that kubectl shows.
fn failure(status: StatusCode, reason: &str, message: &str) -> Reply {
    let body = json!({
        "apiVersion": "v1",
        "kind": "Status",
        "status": "Failure",
        "code": status.as_u16(),
        "reason": reason,
        "message": message,
    });
    reply(status, "application/json", body.to_string().into())
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
