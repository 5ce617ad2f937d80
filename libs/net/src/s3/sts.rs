//! Taking on a role, through AWS's service of tokens.

use std::fs;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use data_encoding::HEXLOWER;
use ring::{digest, hmac};
use rusty_s3::Credentials;
use url::{Position, Url, form_urlencoded};

use super::profile::Profile;
use super::reply::{element, refusal};
use super::roles::Keys;
use crate::http::{self, Method, Request};
use crate::tls::Trust;
use crate::variable;

const TIMEOUT: Duration = Duration::from_secs(30);

pub fn for_web_identity(profile: &Profile, role: &str, token_file: &str) -> Result<Keys> {
    let token = fs::read_to_string(token_file).context(token_file.to_owned())?;
    ask(
        profile,
        role,
        &[("Action", "AssumeRoleWithWebIdentity"), ("WebIdentityToken", token.trim())],
        None,
    )
}

pub fn for_role(profile: &Profile, role: &str, keys: &Credentials) -> Result<Keys> {
    let optional = [("ExternalId", "external_id"), ("DurationSeconds", "duration_seconds")];
    let optional = optional.into_iter().filter_map(|(field, key)| Some((field, profile.get(key)?)));
    ask(profile, role, &Vec::from_iter(optional.chain([("Action", "AssumeRole")])), Some(keys))
}

fn ask(
    profile: &Profile,
    role: &str,
    fields: &[(&str, &str)],
    keys: Option<&Credentials>,
) -> Result<Keys> {
    let session = variable(&["AWS_ROLE_SESSION_NAME"]);
    let session = profile.get("role_session_name").or(session.as_deref()).unwrap_or("nsscachectl");
    let usual = [("Version", "2011-06-15"), ("RoleArn", role), ("RoleSessionName", session)];
    let body = form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields)
        .extend_pairs(usual)
        .finish();
    let region = profile.region();
    let url = profile.endpoint("sts", &region)?;
    let signed = keys.map(|keys| signature(&url, &region, &body, keys)).unwrap_or_default();
    let headers = signed.iter().map(|(name, value)| (*name, &**value));
    let headers =
        Vec::from_iter(headers.chain([("Content-Type", "application/x-www-form-urlencoded")]));
    let request = Request {
        method: Method::POST,
        body: Some(body.as_bytes()),
        ..Request::get(&url, &headers)
    };
    let send = || {
        let reply = http::ask_issuer(
            &request,
            (Trust::of_file(profile.ca_file().as_deref())?, "AWS_CA_BUNDLE"),
            TIMEOUT,
        )?;
        if reply.status().is_success() {
            Keys::from_fields(&|name| element(&reply, name))
        } else {
            Err(refusal(&reply))
        }
    };
    send().with_context(|| format!("taking on the role {role}"))
}

/// The headers of Signature Version 4. `rusty-s3` signs only for S3.
fn signature(
    url: &Url,
    region: &str,
    body: &str,
    keys: &Credentials,
) -> Vec<(&'static str, String)> {
    let time =
        humantime::format_rfc3339_seconds(SystemTime::now()).to_string().replace(['-', ':'], "");
    let scope = format!("{}/{region}/sts/aws4_request", &time[..8]);
    let mut headers = vec![
        ("host", url[Position::BeforeHost..Position::AfterPort].to_owned()),
        ("x-amz-date", time.clone()),
    ];
    headers.extend(keys.token().map(|token| ("x-amz-security-token", token.into())));
    let names = Vec::from_iter(headers.iter().map(|it| it.0)).join(";");
    let lines = String::from_iter(headers.iter().map(|(name, value)| format!("{name}:{value}\n")));
    let hash =
        |text: &str| HEXLOWER.encode(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let request = format!("POST\n{}\n\n{lines}\n{names}\n{}", url.path(), hash(body));
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hash(&request));
    let sign = |key: Vec<u8>, part: &str| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().into()
    };
    let signature = HEXLOWER.encode(
        &scope.split('/').chain([&*text]).fold(format!("AWS4{}", keys.secret()).into_bytes(), sign),
    );
    headers[0] = (
        "authorization",
        format!(
            "AWS4-HMAC-SHA256 Credential={}/{scope}, SignedHeaders={names}, Signature={signature}",
            keys.key()
        ),
    );
    headers
}
