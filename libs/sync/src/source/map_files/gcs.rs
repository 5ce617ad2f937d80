//! An object in Google Cloud Storage, with the credentials that Google's own tools would find.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::shown;
use nsscache_generation::now;
use nsscache_net::http::{Method, Reply};
use nsscache_net::jwt;
use nsscache_net::s3::variable;
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::download::{Answer, Fetcher, File};
use crate::config::read_text;

const SERVICE: &str = "https://storage.googleapis.com";
const TOKENS: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_only";
const INSTANCE: &str = "metadata.google.internal";

pub fn get(fetcher: &Fetcher<'_>) -> Result<File> {
    let settings = &fetcher.settings;
    let (bucket, object) = (
        settings.required("gcs_bucket")?,
        settings.required(&format!("gcs_{}_object", settings.map.name()))?,
    );
    let emulator = variable(&["STORAGE_EMULATOR_HOST"])
        .map(|it| if it.contains("://") { it } else { format!("http://{it}") });
    let root =
        Url::parse(emulator.as_deref().unwrap_or(SERVICE)).context("STORAGE_EMULATOR_HOST")?;
    let url_below = |start: &[&str]| {
        let mut url = root.clone();
        let segments = start.iter().copied().chain(["storage", "v1", "b", bucket, "o", object]);
        url.path_segments_mut()
            .ok()
            .context("STORAGE_EMULATOR_HOST")?
            .pop_if_empty()
            .extend(segments);
        anyhow::Ok(url)
    };
    let token =
        match credentials_file(emulator.is_some()) {
            Some(file) => Some(token_by_file(fetcher, &file).with_context(|| shown(&file))?),
            None if emulator.is_some() && variable(&["GCE_METADATA_HOST"]).is_none() => None,
            None => Some(token_of_instance(fetcher).context(
                "no credentials in GOOGLE_APPLICATION_CREDENTIALS, or from the instance",
            )?),
        };
    let bearer = token.map(|token| format!("Bearer {token}"));
    let headers = Vec::from_iter(bearer.as_deref().map(|it| ("Authorization", it)));
    let mut server = fetcher.server("gcs", Some(&root), None)?;
    server.explain = reason;

    let about = url_below(&[])?;
    fetcher.unless_kept((format!("gs://{bucket}/{object}"), about.as_str(), ""), |kept| {
        let reply = server.get(&about, &headers)?;
        if reply.status() == 404 {
            return Ok(Answer::Missing);
        }
        let facts: Value = serde_json::from_slice(reply.body()).context("the reply is not JSON")?;
        let version = facts.get("generation").map(|it| format!("{it} {}", facts["md5Hash"]));
        if version.is_some() && version.as_deref() == kept {
            return Ok(Answer::Unchanged);
        }
        let mut content = url_below(&["download"])?;
        content.set_query(Some("alt=media"));
        let reply = server.get(&content, &headers)?;
        Ok(if reply.status() == 200 {
            Answer::New(reply.into_body(), version)
        } else {
            Answer::Missing
        })
    })
}

/// An emulator gets no token unless one is asked for outright.
fn credentials_file(is_emulated: bool) -> Option<PathBuf> {
    let usual = env::home_dir()
        .map(|home| home.join(".config/gcloud/application_default_credentials.json"));
    variable(&["GOOGLE_APPLICATION_CREDENTIALS"])
        .map(PathBuf::from)
        .or(usual.filter(|it| !is_emulated && it.exists()))
}

fn token_by_file(fetcher: &Fetcher<'_>, file: &std::path::Path) -> Result<String> {
    let account: Value = serde_json::from_str(&read_text(file)?).context("not JSON")?;
    let field = |name: &str| account[name].as_str().with_context(|| format!("it lacks {name}"));
    let (address, mut form) =
        (field("token_uri").unwrap_or(TOKENS), form_urlencoded::Serializer::new(String::new()));
    match field("type")? {
        "service_account" => {
            let claims = json!({"iss": field("client_email")?, "scope": SCOPE, "aud": address, "iat": now(), "exp": now() + 600});
            form.append_pair("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
            form.append_pair("assertion", &jwt::sign(&claims.to_string(), field("private_key")?)?);
        }
        "authorized_user" => {
            form.append_pair("grant_type", "refresh_token");
            for name in ["client_id", "client_secret", "refresh_token"] {
                form.append_pair(name, field(name)?);
            }
        }
        other => {
            bail!("the type {other:?} is not supported, only service_account and authorized_user")
        }
    }
    let url = Url::parse(address).context("token_uri")?;
    let mut server = fetcher.server("gcs", Some(&url), None)?;
    server.explain = reason;
    let headers = [("Content-Type", "application/x-www-form-urlencoded")];
    token_in(&server.send(Method::POST, &url, &headers, Some(form.finish().as_bytes()))?)
}

fn token_of_instance(fetcher: &Fetcher<'_>) -> Result<String> {
    let host = variable(&["GCE_METADATA_HOST"]).unwrap_or(INSTANCE.into());
    let url = Url::parse(&format!(
        "http://{host}/computeMetadata/v1/instance/service-accounts/default/token"
    ))?;
    let mut server = fetcher.server("gcs", None, None)?;
    (server.client.options.timeout, server.client.options.retry.attempts) =
        (Some(Duration::from_secs(3)), 1);
    token_in(&server.get(&url, &[("Metadata-Flavor", "Google")])?)
}

fn token_in(reply: &Reply) -> Result<String> {
    let answer: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let token = answer["access_token"].as_str().unwrap_or_default();
    ensure!(
        !token.is_empty() && !token.contains(char::is_control),
        "HTTP {}, and no token",
        reply.status()
    );
    Ok(token.into())
}

fn reason(reply: &Reply) -> Option<String> {
    let answer: Value = serde_json::from_slice(reply.body()).ok()?;
    let reason = answer["error"]["message"].as_str().or(answer["error_description"].as_str())?;
    Some(reason.replace(char::is_control, " "))
}
