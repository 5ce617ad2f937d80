//! An object in Google Cloud Storage, with the credentials that Google's own tools would find.

use std::env;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::clock::now;
use nsscache_common::limited::read_text;
use nsscache_common::shown;
use nsscache_net::http::{Method, Reply, Request};
use nsscache_net::jwt;
use nsscache_net::variable;
use serde_json::{Value, json};
use url::{Url, form_urlencoded};

use super::download::{Answer, Fetcher, File};

const SERVICE: &str = "https://storage.googleapis.com";
const TOKENS: &str = "https://oauth2.googleapis.com/token";
const SCOPE: &str = "https://www.googleapis.com/auth/devstorage.read_only";
const INSTANCE: &str = "metadata.google.internal";
const EMULATOR: &str = "STORAGE_EMULATOR_HOST";
const DEFAULT_CREDENTIALS: &str = ".config/gcloud/application_default_credentials.json";

pub fn get(fetcher: &Fetcher<'_>) -> Result<File> {
    let settings = &fetcher.settings;
    let bucket = settings.required("gcs_bucket")?;
    let object = settings.required(&format!("gcs_{}_object", settings.map.name()))?;
    let emulator = variable(&[EMULATOR]);
    let emulator = emulator.map(|it| if it.contains("://") { it } else { format!("http://{it}") });
    let root = Url::parse(emulator.as_deref().unwrap_or(SERVICE)).context(EMULATOR)?;
    let url_below = |start: Option<&str>| {
        let mut url = root.clone();
        let segments = start.into_iter().chain(["storage", "v1", "b", bucket, "o", object]);
        url.path_segments_mut().ok().context(EMULATOR)?.pop_if_empty().extend(segments);
        anyhow::Ok(url)
    };
    let bearer = token(fetcher, emulator.is_some())?.map(|token| format!("Bearer {token}"));
    let headers = Vec::from_iter(bearer.as_deref().map(|it| ("Authorization", it)));
    let mut server = fetcher.server("gcs", Some(&root))?;
    server.explain = reason;

    let about = url_below(None)?;
    fetcher.download(format!("gs://{bucket}/{object}"), about.as_str(), "", |stored| {
        let reply = server.get(&about, &headers)?;
        if reply.status() == 404 {
            return Ok(Answer::Missing);
        }
        let facts: Value = serde_json::from_slice(reply.body()).context("the reply is not JSON")?;
        let version = facts.get("generation").map(|it| format!("{it} {}", facts["md5Hash"]));
        if version.is_some() && version.as_deref() == stored {
            return Ok(Answer::Unchanged);
        }
        let mut content = url_below(Some("download"))?;
        content.set_query(Some("alt=media"));
        let reply = server.get(&content, &headers)?;
        let is_found = reply.status() == 200;
        Ok(if is_found { Answer::New(reply.into_body(), version) } else { Answer::Missing })
    })
}

/// An emulator gets no token unless a variable names where to get one.
fn token(fetcher: &Fetcher<'_>, is_emulated: bool) -> Result<Option<String>> {
    let default = env::home_dir().map(|home| home.join(DEFAULT_CREDENTIALS));
    let default = default.filter(|it| !is_emulated && it.exists());
    match variable(&["GOOGLE_APPLICATION_CREDENTIALS"]).map(PathBuf::from).or(default) {
        Some(file) => token_by_file(fetcher, &file).map(Some).with_context(|| shown(&file)),
        None if is_emulated && variable(&["GCE_METADATA_HOST"]).is_none() => Ok(None),
        None => (token_of_instance(fetcher).map(Some))
            .context("no credentials in GOOGLE_APPLICATION_CREDENTIALS, or from the instance"),
    }
}

fn token_by_file(fetcher: &Fetcher<'_>, file: &Path) -> Result<String> {
    let account: Value = serde_json::from_str(&read_text(file)?).context("not JSON")?;
    let field = |name: &str| account[name].as_str().with_context(|| format!("it lacks {name}"));
    let address = field("token_uri").unwrap_or(TOKENS);
    let mut form = form_urlencoded::Serializer::new(String::new());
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
    let mut server = fetcher.server("gcs", Some(&url))?;
    server.explain = reason;
    let headers = [("Content-Type", "application/x-www-form-urlencoded")];
    let (method, form) = (Method::POST, form.finish());
    let body = Some(form.as_bytes());
    token_in(&server.send(&Request { method, body, ..Request::get(&url, &headers) })?)
}

fn token_of_instance(fetcher: &Fetcher<'_>) -> Result<String> {
    let host = variable(&["GCE_METADATA_HOST"]).unwrap_or(INSTANCE.into());
    let path = "computeMetadata/v1/instance/service-accounts/default/token";
    let url = Url::parse(&format!("http://{host}/{path}"))?;
    let server = fetcher.metadata_server("gcs", Duration::from_secs(3))?;
    token_in(&server.get(&url, &[("Metadata-Flavor", "Google")])?)
}

fn token_in(reply: &Reply) -> Result<String> {
    let answer: Value = serde_json::from_slice(reply.body()).unwrap_or_default();
    let token = answer["access_token"].as_str().unwrap_or_default();
    let is_usable = !token.is_empty() && !token.contains(char::is_control);
    ensure!(is_usable, "HTTP {}, and no token", reply.status());
    Ok(token.into())
}

fn reason(reply: &Reply) -> Option<String> {
    let answer: Value = serde_json::from_slice(reply.body()).ok()?;
    let reason = answer["error"]["message"].as_str().or(answer["error_description"].as_str())?;
    Some(reason.replace(char::is_control, " "))
}
