//! The two files that the API server reads. JSON is YAML too, and has only one way to read it.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use data_encoding::BASE64;
use nsscache_common::access::denied_names;
use nsscache_generation::policy::{ApiServer, Issuer};
use serde_json::{Value, json};

use crate::state::policy::Kubernetes;

/// It is mounted whole, since the mount of a file would go on showing a replaced one.
pub const FOLDER: &str = "/etc/kubernetes/nsscache";
pub const AUTHENTICATION: &str = "/etc/kubernetes/nsscache/authentication.json";
pub const WEBHOOK: &str = "/etc/kubernetes/nsscache/webhook.json";

/// The API server's own limit.
const MAX_ISSUERS: usize = 64;

/// `release` is that of the API server, if it is known.
pub fn authentication(
    wanted: &Kubernetes,
    deny_list: &[u8],
    release: Option<u32>,
) -> Result<Vec<u8>> {
    let version = if release.is_some_and(|it| it >= 34) { "v1" } else { "v1beta1" };
    let issuers = wanted.builtin_issuers();
    ensure!(issuers.len() <= MAX_ISSUERS, "at most {MAX_ISSUERS} issuers can be builtin");
    let mut seen = BTreeSet::new();
    for url in issuers.iter().filter_map(|issuer| issuer.discovery_url.as_ref()) {
        ensure!(seen.insert(url), "two builtin issuers have the discovery_url {url}");
    }
    let by_hand = denied_names(deny_list).filter_map(|it| str::from_utf8(it).ok());
    let users = by_hand.map(String::from).chain(wanted.denied_users.iter().cloned()).collect();
    let jwt = issuers.iter().map(|issuer| authenticator(issuer, &users, &wanted.denied_groups));
    to_text(&json!({
        "apiVersion": format!("apiserver.config.k8s.io/{version}"),
        "kind": "AuthenticationConfiguration",
        "jwt": Vec::from_iter(jwt),
    }))
}

pub fn webhook(server: &ApiServer) -> Result<Option<Vec<u8>>> {
    let Some(url) = &server.webhook else { return Ok(None) };
    let ca = server.webhook_ca.as_ref().map(|pem| BASE64.encode(pem.as_bytes()));
    let cluster = without_nulls(json!({"server": url, "certificate-authority-data": ca}));
    let user = json!({"client-certificate": server.client_cert, "client-key": server.client_key});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "nsscache", "cluster": cluster}],
        "users": [{"name": "nsscache", "user": without_nulls(user)}],
        "contexts": [{"name": "nsscache", "context": {"cluster": "nsscache", "user": "nsscache"}}],
        "current-context": "nsscache",
    });
    to_text(&config).map(Some)
}

/// Strings and lists of them are the same in CEL as in JSON, so `json!` quotes them.
fn authenticator(issuer: &Issuer, users: &BTreeSet<String>, groups: &BTreeSet<String>) -> Value {
    let rule = |expression: String, message| json!({"expression": expression, "message": message});
    let required = issuer.required_claims.iter();
    let mut of_claims =
        Vec::from_iter(required.map(|(claim, it)| json!({"claim": claim, "requiredValue": it})));
    let claim = match &*issuer.claim {
        "email" => {
            let verified = format!(
                "claims.?email_verified.orValue(claims.?xms_edov.orValue({})) == true && claims.?xms_edov.orValue(true) == true",
                issuer.assume_email_verified
            );
            of_claims.push(rule(verified, "the email address is not verified"));
            "claims.email".into()
        }
        other => format!("claims[{}]", json!(other)),
    };
    let username = if issuer.domains.is_empty() {
        json!({"claim": issuer.claim, "prefix": issuer.prefix})
    } else {
        let parts = format!("{claim}.split('@')");
        let is_listed = format!(
            "{parts}.size() == 2 && {parts}[0] != '' && {parts}[1].lowerAscii() in {}",
            json!(issuer.domains)
        );
        of_claims.push(rule(is_listed, "the domain is not listed"));
        json!({"expression": format!("{} + {parts}[0]", json!(issuer.prefix))})
    };
    let prefixed = |prefix: &str, names: &BTreeSet<String>| {
        Value::from_iter(names.iter().map(|name| format!("{prefix}{name}").to_ascii_lowercase()))
    };
    let of_user = [
        (users, format!("!(user.username.lowerAscii() in {})", prefixed(&issuer.prefix, users))),
        (
            groups,
            format!(
                "!user.groups.exists(group, group.lowerAscii() in {})",
                prefixed(issuer.groups_prefix(), groups)
            ),
        ),
    ];
    let of_user = of_user.into_iter().filter(|(names, _)| !names.is_empty());
    json!({
        "issuer": without_nulls(json!({
            "url": issuer.url,
            "discoveryURL": issuer.discovery_url,
            "certificateAuthority": issuer.ca,
            "audiences": issuer.audiences,
            "audienceMatchPolicy": "MatchAny",
        })),
        "claimValidationRules": of_claims,
        "claimMappings": without_nulls(json!({
            "username": username,
            "groups": groups_mapping(issuer),
        })),
        "userValidationRules": Vec::from_iter(of_user.map(|(_, it)| rule(it, "the user is denied"))),
    })
}

fn groups_mapping(issuer: &Issuer) -> Option<Value> {
    let (claim, prefix) = (json!(issuer.groups_claim.as_ref()?), json!(issuer.groups_prefix()));
    let Some(path) = issuer.groups_path() else {
        return Some(json!({"claim": claim, "prefix": prefix}));
    };
    let nested = String::from_iter(path.iter().map(|key| format!("[?{}]", json!(key))));
    let found = format!("dyn(claims[?{claim}].or(claims{nested}).orValue([]))");
    Some(
        json!({"expression": format!("(type({found}) == string ? dyn([{found}]) : {found}).map(group, {prefix} + string(group))")}),
    )
}

fn without_nulls(mut object: Value) -> Value {
    object.as_object_mut().into_iter().for_each(|it| it.retain(|_, value| !value.is_null()));
    object
}

fn to_text(value: &Value) -> Result<Vec<u8>> {
    Ok((serde_json::to_string_pretty(value)? + "\n").into_bytes())
}
