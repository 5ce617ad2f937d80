//! The two requests that we make of an API server: reading a Secret, and setting one key of it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use data_encoding::BASE64;
use nsscache_common::Escaped;
use nsscache_net::http::{Client, Method, Options, Reply, Request, is_local};
use nsscache_net::{Failure, Retry, Warn, pod};
use serde_json::{Value, json};
use url::Url;

use super::layout::{KeyRef, Layout, check_name};
use crate::credentials::{read_word, warn_if_world_readable};

const RETRY: Retry = Retry { attempts: 4, delay: Duration::from_secs(1) };
const TIMEOUT: Duration = Duration::from_secs(20);
/// How long the server may be silent while other destinations wait.
const PATIENCE: Duration = Duration::from_secs(5);

const READ_AT: &str = "nsscache/read-at";

const MAX_REPLY_BYTES: u64 = 10 << 20;

/// Asks that a write's reply does not bring the data back.
const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1, application/json";

/// How to reach a cluster. What is not given comes from the pod's service account.
#[derive(Clone)]
pub struct Connection {
    pub server: Option<String>,
    pub namespace: Option<String>,
    pub token_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Default)]
pub struct Secret {
    pub version: String,
    /// When the directory was read for the last write of ours.
    pub read_at: Option<u64>,
    pub data: BTreeMap<String, Vec<u8>>,
}

/// A status that the server does not take back when asked again, and its reason.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    status: u16,
    message: String,
}

impl Refusal {
    pub const FORBIDDEN: u16 = 403;
    const NOT_FOUND: u16 = 404;
    pub const CONFLICT: u16 = 409;

    pub fn is(error: &anyhow::Error, status: u16) -> bool {
        error.downcast_ref::<Self>().is_some_and(|refusal| refusal.status == status)
    }
}

pub struct Api<'a> {
    client: Client<'a>,
    server: Url,
    namespace: String,
    token_file: PathBuf,
    pub layout: Layout,
    /// What each write is to note as its time of reading.
    pub read_at: Option<u64>,
    pub warn: Warn<'a>,
}

impl<'a> Api<'a> {
    pub fn new(connection: &Connection, layout: Layout, warn: Warn<'a>) -> Result<Self> {
        let server = connection.server.clone().or_else(pod::api_server);
        let server = server.context("outside a pod, give --server")?;
        let server = parse_server(&server).with_context(|| format!("the server {server:?}"))?;
        let namespace = match &connection.namespace {
            Some(namespace) => namespace.clone(),
            None => {
                read_word(&pod::file("namespace")).context("outside a pod, give --namespace")?
            }
        };
        check_name(&namespace).with_context(|| format!("the namespace {namespace:?}"))?;
        let trust = pod::trust(connection.ca_file.as_deref())?;
        // A pod's proxy variables are meant for its directory, not for its own cluster.
        let proxy_for = Some(&server).filter(|_| connection.server.is_some() && !is_local(&server));
        let options = Options {
            timeout: Some(TIMEOUT),
            max_reply_bytes: MAX_REPLY_BYTES,
            retry: RETRY,
            ca_setting: "--ca-file",
            ..Options::default()
        };
        if let Some(file) = &connection.token_file {
            warn_if_world_readable(file, "the token", warn);
        }
        let token_file = connection.token_file.clone().unwrap_or(pod::file("token"));
        let client = Client::new((trust, None), proxy_for, options, warn)?;
        Ok(Self { client, server, namespace, token_file, layout, read_at: None, warn })
    }

    /// Fails only if the server is silent for a few seconds. Any other fault shows in the next request.
    pub fn check_that_it_answers(&mut self) -> Result<()> {
        let (start, usual) =
            (Instant::now(), (self.client.options.timeout, self.client.options.retry));
        (self.client.options.timeout, self.client.options.retry) =
            (Some(PATIENCE), Retry::default());
        let answered =
            self.client.send(&Request::get(&self.server.join("version")?, &[]), |_| Ok(()));
        (self.client.options.timeout, self.client.options.retry) = usual;
        answered.or_else(|error| if start.elapsed() < PATIENCE { Ok(()) } else { Err(error) })
    }

    pub fn get(&self, name: &str) -> Result<Option<Secret>> {
        let reply = self.request(&format!("reading the Secret {name}"), &self.url(name), None);
        match reply {
            Err(error) if Refusal::is(&error, Refusal::NOT_FOUND) => Ok(None),
            reply => parse_secret(&reply?).with_context(|| format!("the Secret {name}")).map(Some),
        }
    }

    /// A Secret that our role does not name counts as missing.
    pub fn get_if_allowed(&self, name: &str) -> Result<Option<Secret>> {
        match self.get(name) {
            Err(error) if Refusal::is(&error, Refusal::FORBIDDEN) => Ok(None),
            secret => secret,
        }
    }

    /// Gives the Secret's new version. With a `version` that is not its present one, it is refused.
    /// With no content, the key goes.
    ///
    /// A server-side apply leaves labels and other keys alone, and unlike a POST it creates under a
    /// role that lists the Secrets by name.
    pub fn set(
        &self,
        key_ref: &KeyRef,
        content: Option<&[u8]>,
        version: Option<&str>,
        dry_run: bool,
    ) -> Result<String> {
        let mut url = self.url(&key_ref.secret);
        // An apply removes the keys that its manager set before and now leaves out.
        let manager = format!("nsscachectl-{}", key_ref.key);
        let query = [("fieldManager", &*manager), ("force", "true")];
        url.query_pairs_mut()
            .extend_pairs(query)
            .extend_pairs(dry_run.then_some(("dryRun", "All")));
        let metadata = json!({"name": key_ref.secret});
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata});
        if let Some(content) = content {
            secret["data"] = json!({&key_ref.key: BASE64.encode(content)});
        }
        if let Some(time) = self.read_at.filter(|_| content.is_some()) {
            secret["metadata"]["annotations"] = json!({READ_AT: time.to_string()});
        }
        if let Some(version) = version {
            secret["metadata"]["resourceVersion"] = version.into();
        }
        let purpose = format!("writing the Secret {}", key_ref.secret);
        let reply = self.request(&purpose, &url, Some(secret.to_string().as_bytes()))?;
        Ok(version_of(&reply).unwrap_or_default().into())
    }

    fn url(&self, secret: &str) -> Url {
        let mut url = self.server.clone();
        let root = self.server.path().trim_end_matches('/');
        url.set_path(&format!("{root}/api/v1/namespaces/{}/secrets/{secret}", self.namespace));
        url
    }

    fn request(&self, purpose: &str, url: &Url, patch: Option<&[u8]>) -> Result<Value> {
        let of_patch =
            [("Content-Type", "application/apply-patch+yaml"), ("Accept", METADATA_ONLY)];
        let (method, headers) =
            if patch.is_some() { (Method::PATCH, &of_patch[..]) } else { (Method::GET, &[][..]) };
        // The token is read for each attempt, because the kubelet rotates it.
        let token = || read_word(&self.token_file).map(Some).context("no token; see --token-file");
        let request = Request { method, url, headers, body: patch, token: &token, purpose };
        self.client.send(&request, |reply| self.interpret(&reply))
    }

    fn interpret(&self, reply: &Reply) -> Result<Value, Failure> {
        let body = serde_json::from_slice::<Value>(reply.body()).ok();
        if reply.status().is_success() {
            return Ok(body.context("the reply is not JSON")?);
        }
        let status = reply.status().as_u16();
        let reason = body.as_ref().and_then(|body| body["message"].as_str()).map(|reason| {
            // Escaping would put a backslash before each of the server's many quotes.
            format!(": {}", Escaped(reason.replace('"', "'").as_bytes()))
        });
        let message = format!("HTTP {}{}", reply.status(), reason.as_deref().unwrap_or_default());
        Err(match status {
            401 => {
                let file = Escaped::path(&self.token_file);
                let error = anyhow!("the server refused the token in {file}: {message}");
                Failure::Temporary(error, None)
            }
            // Another server's "not found" must not pass for a missing Secret, which lifts the guard.
            _ if reason.is_none() => anyhow!("{message}, and not from a Kubernetes API").into(),
            _ => anyhow!(Refusal { status, message }).into(),
        })
    }
}

fn parse_server(text: &str) -> Result<Url> {
    let url = Url::parse(text)?;
    ensure!(
        url.scheme() == "https" || (url.scheme() == "http" && is_local(&url)),
        "it must start with https://, or the token and the maps would travel in the clear"
    );
    Ok(url)
}

fn version_of(object: &Value) -> Option<&str> {
    object["metadata"]["resourceVersion"].as_str()
}

fn parse_secret(object: &Value) -> Result<Secret> {
    let version = version_of(object).context("the reply is not a Secret")?.into();
    let decoded = |(key, value): (&String, &Value)| {
        Ok((key.clone(), BASE64.decode(value.as_str().unwrap_or_default().as_bytes())?))
    };
    let data = object["data"].as_object().into_iter().flatten().map(decoded);
    let read_at =
        object["metadata"]["annotations"][READ_AT].as_str().and_then(|it| it.parse().ok());
    Ok(Secret { version, read_at, data: data.collect::<Result<_>>()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_this_machine_alone() {
        for server in ["https://k8s.example:6443/x", "http://127.0.0.1:8001", "http://[::1]"] {
            assert!(parse_server(server).is_ok(), "{server}");
        }
        for server in ["http://k8s.example", "http://localhost.example", "localhost:6443", "k8s"] {
            assert!(parse_server(server).is_err(), "{server}");
        }
    }
}
