//! What a verified token says of its user.

use nsscache_generation::policy::Issuer;
use serde_json::Value;

use crate::token::Claims;

const MAX_NAME_BYTES: usize = 256;

pub fn name<'a>(issuer: &Issuer, claims: &'a Claims) -> Result<&'a str, String> {
    let claim = &issuer.claim;
    let value = claims[claim].as_str();
    let value = value.ok_or_else(|| format!("the token has no text in its claim `{claim}`"))?;
    if claim == "email" && claims["email_verified"] != true {
        return Err("the token's `email_verified` is not true".into());
    }
    let differs = |(name, value): &(&String, &String)| claims[name] != **value;
    if let Some((name, value)) = issuer.required_claims.iter().find(differs) {
        return Err(format!("the token's claim `{name}` is not {value:?}"));
    }
    let name = match value.split_once('@') {
        _ if issuer.domains.is_empty() => value,
        Some((name, domain)) if issuer.domains.contains(&domain.to_ascii_lowercase()) => name,
        _ => return Err(format!("{:?} is in none of the `domains`", shortened(value))),
    };
    is_a_name(name).then_some(name).ok_or_else(|| format!("{:?} is no name", shortened(name)))
}

pub fn groups(issuer: &Issuer, claims: &Claims) -> Result<Vec<String>, String> {
    let Some(claim) = &issuer.groups_claim else { return Ok(Vec::new()) };
    let groups = one_or_many(&claims[claim]).iter().map(|it| it.as_str().map(String::from));
    let groups: Option<_> = groups.collect();
    groups.ok_or_else(|| format!("the token's claim `{claim}` is not a list of names"))
}

pub fn has_audience(issuer: &Issuer, claims: &Claims) -> bool {
    let mut audiences = one_or_many(&claims["aud"]).iter().filter_map(Value::as_str);
    audiences.any(|audience| issuer.audiences.contains(audience))
}

/// A header would lose outer blanks, and so name somebody else.
pub fn is_a_name(name: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&name.len())
        && name.trim() == name
        && !name.contains(char::is_control)
}

pub fn shortened(text: &str) -> String {
    text.chars().take(MAX_NAME_BYTES).collect()
}

fn one_or_many(value: &Value) -> &[Value] {
    match value.as_array() {
        Some(many) => many,
        None if value.is_null() => &[],
        None => std::slice::from_ref(value),
    }
}
