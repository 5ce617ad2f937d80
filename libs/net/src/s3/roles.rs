//! The keys that AWS gives to a container or an instance.

use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, ensure};
use rusty_s3::Credentials;
use serde_json::Value;
use url::Url;

use crate::http::{self, Method, Options, Request};
use crate::tls::Trust;
use crate::variable;

const INSTANCE: &str = "http://169.254.169.254";
const TASK: &str = "http://169.254.170.2";

/// Those of ECS, and of EKS's agent.
const AGENTS: [&str; 3] = ["169.254.170.2", "169.254.170.23", "[fd00:ec2::23]"];

/// These services answer at once or not at all.
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Keys {
    pub credentials: Credentials,
    pub end: Option<SystemTime>,
}

impl Keys {
    pub fn lasting(id: &str, secret: &str, token: Option<&str>) -> Self {
        let credentials = match token.filter(|it| !it.is_empty()) {
            Some(token) => Credentials::new_with_token(id, secret, token),
            None => Credentials::new(id, secret),
        };
        Self { credentials, end: None }
    }

    pub fn from_fields<'a>(field: &dyn Fn(&str) -> Option<&'a str>) -> Result<Self> {
        let required = |name| field(name).with_context(|| format!("the keys lack {name}"));
        let keys = Self::lasting(
            required("AccessKeyId")?,
            required("SecretAccessKey")?,
            field("SessionToken").or(field("Token")),
        );
        let end = field("Expiration").and_then(|it| humantime::parse_rfc3339(it).ok());
        Ok(Self { end, ..keys })
    }

    pub fn from_json(json: &[u8]) -> Result<Self> {
        let fields: Value = serde_json::from_slice(json)?;
        Self::from_fields(&|name| fields[name].as_str())
    }

    pub fn last_for(&self, span: Duration) -> bool {
        self.end.is_none_or(|end| SystemTime::now() + span < end)
    }
}

pub fn of_container() -> Result<Option<Keys>> {
    let relative =
        variable(&["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"]).map(|it| format!("{TASK}{it}"));
    let Some(url) = relative.or(variable(&["AWS_CONTAINER_CREDENTIALS_FULL_URI"])) else {
        return Ok(None);
    };
    let ask_agent = || {
        let url = Url::parse(&url)?;
        let is_near = http::is_local(&url) || url.host_str().is_some_and(|it| AGENTS.contains(&it));
        ensure!(
            url.scheme() == "https" || is_near,
            "its address is neither https:// nor on this machine"
        );
        let read = |file: String| fs::read_to_string(&file).context(file);
        let token = variable(&["AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"]).map(read).transpose()?;
        let token = token.or(variable(&["AWS_CONTAINER_AUTHORIZATION_TOKEN"]));
        let header = token.as_deref().map(|it| ("Authorization", it.trim()));
        Keys::from_json(ask(Method::GET, &url, header.as_slice())?.as_bytes())
    };
    ask_agent().context("the container's role").map(Some)
}

pub fn of_instance() -> Result<Keys> {
    let disabled = variable(&["AWS_EC2_METADATA_DISABLED"]).unwrap_or_default();
    ensure!(!disabled.eq_ignore_ascii_case("true"), "AWS_EC2_METADATA_DISABLED is set");
    let root =
        Url::parse(&variable(&["AWS_EC2_METADATA_SERVICE_ENDPOINT"]).unwrap_or(INSTANCE.into()))?;
    let token = ask(
        Method::PUT,
        &root.join("latest/api/token")?,
        &[("X-aws-ec2-metadata-token-ttl-seconds", "60")],
    )?;
    let read = |role: &str| {
        let url =
            root.join(&format!("latest/meta-data/iam/security-credentials/{}", role.trim()))?;
        ask(Method::GET, &url, &[("X-aws-ec2-metadata-token", token.trim())])
    };
    Keys::from_json(read(&read("")?)?.as_bytes())
}

/// It never goes through a proxy.
fn ask(method: Method, url: &Url, headers: &[(&str, &str)]) -> Result<String> {
    let options = Options {
        timeout: Some(TIMEOUT),
        max_reply_bytes: 1 << 20,
        ca_setting: "SSL_CERT_FILE",
        ..Options::default()
    };
    let body = (method == Method::PUT).then_some(&b""[..]);
    let client = http::Client::new((Trust::of_file(None)?, None), None, options, &|_| {})?;
    let reply = client.send(&Request { method, body, ..Request::get(url, headers) }, Ok)?;
    ensure!(
        reply.status() == 200,
        "{} answers {}",
        url.origin().ascii_serialization(),
        reply.status()
    );
    Ok(String::from_utf8(reply.into_body())?)
}
