//! An issuer's public keys. Each issuer has a thread to fetch them, so a dead one delays no other.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey};
use nsscache_generation::policy::{Issuer, certificates};
use nsscache_net::http::{self, Reply, Request};
use nsscache_net::tls::Trust;
use serde_json::Value;
use tokio::sync::watch;
use url::Url;

use crate::output::FaultLog;

/// Between two fetches, however many unknown keys are named.
const MIN_PAUSE: Duration = Duration::from_secs(2);

/// So long can a withdrawn key go on counting. An issuer's `Cache-Control` may ask for less.
const MAX_PAUSE: Duration = Duration::from_secs(300);

const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(10);

/// How long a review waits for a fetch.
const TIMEOUT: Duration = Duration::from_secs(5);

const FETCH_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_KEYS: usize = 100;

pub struct Key {
    pub id: Option<String>,
    pub algorithms: Vec<Algorithm>,
    pub key: DecodingKey,
}

#[derive(Clone, Default)]
pub struct Fetched {
    /// They outlast an outage.
    pub keys: Arc<[Key]>,
    pub fault: Option<String>,
    began: Option<Instant>,
}

/// Its thread ends with the last copy.
#[derive(Clone)]
pub struct Keys {
    fetched: watch::Receiver<Fetched>,
    wake: SyncSender<()>,
}

impl Keys {
    pub fn follow(issuer: Issuer) -> Self {
        let ((publish, fetched), (wake, woken)) =
            (watch::channel(Fetched::default()), mpsc::sync_channel(1));
        thread::spawn(move || keep_fetching(&issuer, &publish, &woken));
        Self { fetched, wake }
    }

    pub fn present(&self) -> Fetched {
        self.fetched.borrow().clone()
    }

    /// Those of a fetch that starts after this call, if one ends in time.
    pub async fn renewed(&self) -> Fetched {
        let (asked, mut fetched) = (Instant::now(), self.fetched.clone());
        // A full channel holds the same wish.
        let _ = self.wake.try_send(());
        let is_new = |it: &Fetched| it.began.is_some_and(|began| began >= asked);
        let is_late = tokio::time::timeout(TIMEOUT, fetched.wait_for(is_new)).await.is_err();
        let present = self.present();
        let late = is_late.then(|| format!("no answer within {} s", TIMEOUT.as_secs()));
        Fetched { fault: present.fault.or(late), ..present }
    }
}

fn keep_fetching(issuer: &Issuer, publish: &watch::Sender<Fetched>, woken: &Receiver<()>) {
    let mut faults = FaultLog::default();
    loop {
        let (began, outcome) = (Instant::now(), fetch(issuer));
        let fault = outcome.as_ref().err().map(|error| format!("{error:#}"));
        let told = fault.as_ref().map(|why| format!("the keys of {}: {why}", issuer.url));
        faults.note(told, &format!("the keys of {} are fetched again", issuer.url));
        let (keys, pause) =
            outcome.unwrap_or_else(|_| (publish.borrow().keys.clone(), PAUSE_AFTER_FAILURE));
        publish.send_replace(Fetched { keys, fault, began: Some(began) });
        sleep(MIN_PAUSE);
        let rest = pause.saturating_sub(MIN_PAUSE);
        if woken.recv_timeout(rest) == Err(RecvTimeoutError::Disconnected) {
            return;
        }
    }
}

/// The keys, and for how long they count.
fn fetch(issuer: &Issuer) -> Result<(Arc<[Key]>, Duration)> {
    let usual = format!("{}/.well-known/openid-configuration", issuer.url.trim_end_matches('/'));
    let (discovery, _) = get(issuer, issuer.discovery_url.as_ref().unwrap_or(&usual))?;
    ensure!(
        discovery["issuer"] == *issuer.url,
        "it calls itself {:.200}, and `url` has to be just that",
        discovery["issuer"].to_string()
    );
    let (set, reply) = get(issuer, discovery["jwks_uri"].as_str().context("it names no keys")?)?;
    let listed = set["keys"].as_array().context("its jwks_uri has no list of keys")?;
    ensure!(listed.len() <= MAX_KEYS, "it has more than {MAX_KEYS} keys");
    let mut directives = http::header(&reply, "Cache-Control").unwrap_or_default().split(',');
    let max_age = directives.find_map(|it| it.trim().strip_prefix("max-age=")?.parse().ok());
    let pause = max_age.map_or(MAX_PAUSE, Duration::from_secs).min(MAX_PAUSE);
    Ok((listed.iter().filter_map(signing_key).collect(), pause))
}

fn get(issuer: &Issuer, address: &str) -> Result<(Value, Reply)> {
    let url = Url::parse(address).ok().filter(|url| url.scheme() == "https");
    let url = url.with_context(|| format!("{address:.200} is no https:// URL"))?;
    let trust = match &issuer.ca {
        Some(pem) => Trust::Roots(certificates(pem)?),
        None => Trust::system(),
    };
    let request = Request::get(&url, &[("Accept", "application/json")]);
    let reply = http::ask_issuer(&request, (trust, "the issuer's `ca`"), FETCH_TIMEOUT)?;
    ensure!(reply.status().is_success(), "{url} answers {}", reply.status());
    let document = serde_json::from_slice(reply.body());
    Ok((document.with_context(|| format!("{url} is not JSON of at most 1 MiB"))?, reply))
}

/// The key's type says which algorithms it is for, and its own `alg` can only narrow that.
fn signing_key(jwk: &Value) -> Option<Key> {
    let text = |name: &str| jwk[name].as_str();
    let on_curve = || DecodingKey::from_ec_components(text("x")?, text("y")?).ok();
    let (key, algorithms) = match (text("kty")?, text("crv")) {
        ("RSA", _) => (
            DecodingKey::from_rsa_components(text("n")?, text("e")?).ok()?,
            AlgorithmFamily::Rsa.algorithms(),
        ),
        ("EC", Some("P-256")) => (on_curve()?, &[Algorithm::ES256][..]),
        ("EC", Some("P-384")) => (on_curve()?, &[Algorithm::ES384][..]),
        ("OKP", Some("Ed25519")) => {
            (DecodingKey::from_ed_components(text("x")?).ok()?, &[Algorithm::EdDSA][..])
        }
        _ => return None,
    };
    let is_named = |it: &Algorithm| text("alg").is_none_or(|name| name.parse().ok() == Some(*it));
    let algorithms = algorithms.iter().copied().filter(is_named).collect();
    let key = Key { id: text("kid").map(String::from), algorithms, key };
    text("use").is_none_or(|purpose| purpose == "sig").then_some(key)
}
