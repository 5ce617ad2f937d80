//! Answering requests for certificates.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use nsscache_common::access::Door;
use nsscache_common::clock::now;
use nsscache_common::{is_world_readable, shown};
use nsscache_node::system::syslog::{Severity, Syslog};
use nsscache_sso_service::counters::REVIEWS;
use nsscache_sso_service::flags::Sources;
use nsscache_sso_service::identity::{Authenticator, Grant, Refusal};
use nsscache_sso_service::output::warning;
use nsscache_sso_service::serve::{
    Listening, Peer, Reply, Session, audit, bearer_token, metrics, plain, read_body, renewed, reply,
};
use serde_json::json;
use ssh_key::PublicKey;
use tokio::sync::watch;

use crate::authority::{Authority, described, key_to_certify};

const LIVES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(7 * 86_400)];

const SYSLOG: Syslog = Syslog { program: "nsscache-ssh-ca", has_timestamp: true, timeout: None };

/// Certify the public key that is posted to /sign, for the account that its bearer token stands for
///
/// /healthz, /readyz and /metrics are on the same port. Each decision is one line of JSON on
/// standard output, and each certificate is in syslog too.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscache-ssh-ca serve --signing-key ca --issuer https://sso.example.org --listen :443 --cert tls.crt --key tls.key"
)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    listening: Listening,

    /// The authority's private key, from `ssh-keygen -t ed25519`; read again when it changes
    #[arg(long, value_name = "FILE")]
    signing_key: PathBuf,

    /// The `url` of an [[issuer]] whose users get certificates; may be repeated
    #[arg(long, value_name = "URL", required = true)]
    issuer: Vec<String>,

    /// How long a certificate lasts, up to 7d
    #[arg(long, value_name = "TIME", default_value = "8h", value_parser = parse_life)]
    valid_for: Duration,
}

#[derive(Clone, Copy)]
struct Signer {
    authenticator: &'static Authenticator,
    authority: &'static watch::Receiver<Authority>,
    /// A `prefix` keeps another issuer's users apart in Kubernetes, but a node has nothing like it.
    issuers: &'static [String],
    life: Duration,
    peer: Peer,
}

pub fn run(Args { sources, listening, signing_key, issuer, valid_for: life }: Args) -> Result<()> {
    let authenticator = Authenticator::start(sources, Door::Certificate)?;
    let issuers = &*issuer.leak();
    for url in issuers
        .iter()
        .filter(|url| authenticator.view().verifiers.iter().all(|it| it.issuer.url != **url))
    {
        warning(&format!("--issuer: no [[issuer]] that selects this machine has the url {url}"));
    }
    let file = shown(&signing_key);
    if is_world_readable(&signing_key) {
        warning(&format!("every user can read {file}, and so log in as anybody; chmod o-r {file}"));
    }
    let authority = renewed::follow(vec![signing_key], move |files| {
        let authority = Authority::parse(&files[0])?;
        let key = authority.public_key()?;
        if !authenticator.view().rules.login.as_ref().is_some_and(|it| it.contains(&key)) {
            warning(&format!("no [[ssh_authority]] that selects this machine has the key {key}"));
        }
        Ok(authority)
    })?;
    let authority = &*Box::leak(Box::new(authority));
    listening.serve(None, move |peer| Signer { authenticator, authority, issuers, life, peer })
}

impl Session for Signer {
    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let path = request.uri().path();
        if path != "/sign" {
            let answer = metrics::answer(path, self.authenticator);
            return answer.unwrap_or_else(|| plain(StatusCode::NOT_FOUND, "keys go to /sign"));
        }
        self.sign(request).await.unwrap_or_else(|(status, refusal)| {
            let answer = plain(status, &refusal.why);
            audit::decision(self.peer.address, None, &Err(refusal));
            answer
        })
    }
}

impl Signer {
    async fn sign(&self, request: Request<Incoming>) -> Result<Reply, (StatusCode, Refusal)> {
        let (head, body) = request.into_parts();
        let fault = |(status, why): (StatusCode, &str)| (status, Refusal::from(why.to_owned()));
        if head.method != Method::POST {
            return Err(fault((StatusCode::METHOD_NOT_ALLOWED, "a key comes in a POST")));
        }
        let token = bearer_token(&head.headers)
            .ok_or_else(|| fault((StatusCode::UNAUTHORIZED, "the request has no bearer token")))?;
        let (body, start) = (read_body(body).await.map_err(fault)?, Instant::now());
        let key = key_to_certify(&body);
        let key = key.ok_or_else(|| {
            fault((StatusCode::BAD_REQUEST, "the body is no public Ed25519 key of OpenSSH"))
        })?;
        let grant = self
            .authenticator
            .authenticate(token)
            .await
            .map_err(|it| (StatusCode::FORBIDDEN, it))?;
        let refusal = |status, why| {
            (
                status,
                Refusal {
                    why,
                    issuer: Some(grant.issuer.clone()),
                    user: Some(grant.user.name.clone()),
                },
            )
        };
        if !self.issuers.contains(&grant.issuer) {
            let why = format!("{} is no --issuer of this authority", grant.issuer);
            return Err(refusal(StatusCode::FORBIDDEN, why));
        }
        let guest =
            || refusal(StatusCode::FORBIDDEN, format!("{} has no account", grant.user.account));
        let answer = self.certify(&grant, grant.user.uid.ok_or_else(guest)?, &key);
        let answer =
            answer.map_err(|it| refusal(StatusCode::INTERNAL_SERVER_ERROR, format!("{it:#}")))?;
        REVIEWS.record(start);
        Ok(answer)
    }

    fn certify(&self, grant: &Grant, uid: u32, key: &PublicKey) -> Result<Reply> {
        let (user, address) = (&*grant.user.account, self.peer.address);
        let certificate = self.authority.borrow().certify(key, (user, uid), now(), self.life)?;
        let (line, facts) = (certificate.to_openssh()?, described(&certificate));
        ensure!(audit::certified(address, grant, &facts), "the audit line cannot be written");
        SYSLOG.send(Severity::Notice, &format!("certificate for {user} at {address}: {facts}"));
        let answer = json!({"user": user, "certificate": line, "seconds": self.life.as_secs()});
        Ok(reply(StatusCode::OK, "application/json", answer.to_string().into()))
    }
}

fn parse_life(text: &str) -> Result<Duration> {
    let life = humantime::parse_duration(text)?;
    ensure!((LIVES[0]..=LIVES[1]).contains(&life), "it has to be from 1s to 7d");
    Ok(life)
}
