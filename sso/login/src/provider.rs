//! An issuer: where its endpoints are, and the way to them.

use std::cell::Cell;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use nsscache_net::http::{self, Request};
use nsscache_net::tls::Trust;
use oauth2::{HttpRequest, HttpResponse};
use serde::Deserialize;
use serde_json::Value;

use crate::settings::{Settings, secure};

const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Deserialize)]
pub struct Discovery {
    issuer: String,
    pub authorization_endpoint: Option<String>,
    pub token_endpoint: String,
    pub device_authorization_endpoint: Option<String>,
    scopes_supported: Option<Vec<String>>,
    pub token_endpoint_auth_methods_supported: Option<Vec<String>>,
    /// Only Entra ID has it.
    pub msgraph_host: Option<String>,
}

pub struct Provider<'a> {
    pub settings: &'a Settings,
    pub discovery: Discovery,
    /// The issuer's own time at its last reply, in seconds since 1970.
    pub time: Cell<Option<u64>>,
}

impl<'a> Provider<'a> {
    pub fn discover(settings: &'a Settings) -> Result<Self> {
        let issuer = &settings.issuer;
        let url = format!("{}/.well-known/openid-configuration", issuer.trim_end_matches('/'));
        let request = oauth2::http::Request::get(secure(&url)?.as_str()).body(Vec::new())?;
        let reply = send(settings, &request)?;
        ensure!(reply.status().is_success(), "{url} answers {}", reply.status());
        let discovery: Discovery = serde_json::from_slice(reply.body())
            .with_context(|| format!("{url} is no OpenID Connect configuration"))?;
        ensure!(
            discovery.issuer == *issuer,
            "the issuer calls itself {:?}, and --issuer has to be just that",
            discovery.issuer
        );
        Ok(Self { settings, discovery, time: Cell::default() })
    }

    pub fn scopes(&self) -> Vec<String> {
        let supported = self.discovery.scopes_supported.as_ref();
        let usual = ["email", "profile", "offline_access"].map(String::from).into_iter();
        let usual = usual.filter(|scope| supported.is_none_or(|all| all.contains(scope)));
        let given = &self.settings.scope;
        let wanted = if given.is_empty() { usual.collect() } else { given.clone() };
        ["openid".into()]
            .into_iter()
            .chain(wanted.into_iter().filter(|it| it != "openid"))
            .collect()
    }

    pub fn client_secret(&self) -> Result<Option<String>> {
        let read = |file: &PathBuf| {
            let text = fs::read_to_string(file).with_context(|| file.display().to_string())?;
            Ok(text.trim_start_matches('\u{feff}').trim().into())
        };
        self.settings.client_secret_file.as_ref().map(read).transpose()
    }

    /// In the form that `oauth2` takes.
    pub fn http(&self) -> impl Fn(HttpRequest) -> io::Result<HttpResponse> {
        |request| {
            let reply =
                send(self.settings, &request).map_err(|it| io::Error::other(format!("{it:#}")))?;
            self.time.set(
                http::date(&reply)
                    .and_then(|it| Some(it.duration_since(UNIX_EPOCH).ok()?.as_secs())),
            );
            Ok(reply.map(with_numbers))
        }
    }
}

/// Entra ID's first endpoints send these as text.
fn with_numbers(body: Vec<u8>) -> Vec<u8> {
    let Ok(Value::Object(mut fields)) = serde_json::from_slice(&body) else { return body };
    for (_, value) in
        fields.iter_mut().filter(|(name, _)| matches!(name.as_str(), "expires_in" | "interval"))
    {
        if let Some(number) = value.as_str().and_then(|text| text.parse::<u64>().ok()) {
            *value = number.into();
        }
    }
    Value::Object(fields).to_string().into()
}

fn send(settings: &Settings, request: &HttpRequest) -> Result<HttpResponse> {
    let url = secure(&request.uri().to_string())?;
    let headers = request.headers().iter();
    let headers = headers.filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let (method, headers) = (request.method().clone(), Vec::from_iter(headers));
    let body = Some(&**request.body()).filter(|body| !body.is_empty());
    let trust = (Trust::of_file(settings.issuer_ca.as_deref())?, "--issuer-ca");
    http::ask_issuer(&Request { method, body, ..Request::get(&url, &headers) }, trust, TIMEOUT)
}
