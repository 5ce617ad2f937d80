//! Answering the API server's TokenReviews.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use hyper::body::Incoming;
use hyper::{Method, Request, StatusCode};
use nsscache_common::access::Door;
use nsscache_sso_service::counters::REVIEWS;
use nsscache_sso_service::flags::Sources;
use nsscache_sso_service::identity::{Authenticator, Grant, Refusal};
use nsscache_sso_service::serve::{
    Fault, Listening, Peer, Reply, Session, audit, metrics, plain, read_body, reply,
};
use serde::{Deserialize, Serialize};

use super::headers::ISSUER_KEY;

const VERSIONS: [&str; 2] = ["authentication.k8s.io/v1", "authentication.k8s.io/v1beta1"];
const KIND: &str = "TokenReview";

/// Answer the API server's TokenReviews at /review, with the groups that the cache has now
///
/// /healthz, /readyz and /metrics are on the same port. Each decision is one line of JSON on
/// standard output.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscache-kube webhook --policy /srv/policy --listen \
                        127.0.0.1:8443 --cert tls.crt --key tls.key")]
pub struct Args {
    #[command(flatten)]
    sources: Sources,

    #[command(flatten)]
    listening: Listening,

    /// Answer reviews only for clients with a certificate of this CA
    #[arg(long, value_name = "FILE")]
    client_ca: Option<PathBuf>,
}

struct Webhook {
    authenticator: &'static Authenticator,
    peer: Peer,
    needs_certificate: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Question<'a> {
    #[serde(borrow)]
    api_version: Cow<'a, str>,
    #[serde(borrow)]
    kind: Cow<'a, str>,
    #[serde(borrow)]
    spec: Spec<'a>,
}

#[derive(Deserialize)]
struct Spec<'a> {
    #[serde(borrow, default)]
    token: Cow<'a, str>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Answer<'a> {
    api_version: &'a str,
    kind: &'a str,
    status: Status<'a>,
}

/// It names no audience, which makes the token good for the API server's own and for no other.
#[derive(Serialize)]
struct Status<'a> {
    authenticated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    user: Option<UserInfo<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'a str>,
}

#[derive(Serialize)]
struct UserInfo<'a> {
    username: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    uid: Option<String>,
    groups: &'a [String],
    extra: BTreeMap<&'a str, [&'a str; 1]>,
}

pub fn run(Args { sources, listening, client_ca }: Args) -> Result<()> {
    let (authenticator, needs_certificate) =
        (Authenticator::start(sources, Door::Kubectl)?, client_ca.is_some());
    listening.serve(client_ca, move |peer| Webhook { authenticator, peer, needs_certificate })
}

impl Session for Webhook {
    async fn answer(&self, request: Request<Incoming>) -> Reply {
        let path = request.uri().path();
        if path != "/review" {
            let answer = metrics::answer(path, self.authenticator);
            return answer.unwrap_or_else(|| plain(StatusCode::NOT_FOUND, "reviews go to /review"));
        }
        self.review(request).await.unwrap_or_else(|(status, why)| {
            audit::decision(self.peer.address, None, &Err(why.to_owned().into()));
            plain(status, why)
        })
    }
}

impl Webhook {
    async fn review(&self, request: Request<Incoming>) -> Result<Reply, Fault> {
        if self.needs_certificate && !self.peer.is_certified {
            return Err((StatusCode::FORBIDDEN, "the client has no certificate of --client-ca"));
        } else if request.method() != Method::POST {
            return Err((StatusCode::METHOD_NOT_ALLOWED, "a review is a POST"));
        }
        let (body, start) = (read_body(request.into_body()).await?, Instant::now());
        // The parser's own error could quote the token.
        let question = serde_json::from_slice::<Question<'_>>(&body)
            .ok()
            .filter(|it| it.kind == KIND && VERSIONS.contains(&&*it.api_version))
            .ok_or((StatusCode::BAD_REQUEST, "the body is no TokenReview of v1 or v1beta1"))?;
        let outcome = self.authenticator.authenticate(&question.spec.token).await;
        audit::decision(self.peer.address, None, &outcome);
        let answer =
            Answer { api_version: &question.api_version, kind: KIND, status: status(&outcome) };
        let mut json = Vec::with_capacity(512);
        serde_json::to_writer(&mut json, &answer)
            .or(Err((StatusCode::INTERNAL_SERVER_ERROR, "the answer cannot be written")))?;
        REVIEWS.record(start);
        Ok(reply(StatusCode::OK, "application/json", json))
    }
}

fn status(outcome: &Result<Grant, Refusal>) -> Status<'_> {
    let user = outcome.as_ref().ok().map(|Grant { user, issuer, .. }| UserInfo {
        username: &user.name,
        uid: user.uid.map(|uid| uid.to_string()),
        groups: &user.groups,
        extra: [(ISSUER_KEY, [&**issuer])].into(),
    });
    let error = outcome.as_ref().err().map(|refusal| &*refusal.why);
    Status { authenticated: user.is_some(), user, error }
}
