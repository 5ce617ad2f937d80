//! What a verified token says of its user.

use nsscache_generation::policy::Issuer;
use serde_json::Value;

use crate::token::Claims;

const MAX_NAME_BYTES: usize = 256;

/// The value that is to name her.
pub fn subject<'a>(issuer: &Issuer, claims: &'a Claims) -> Result<&'a str, String> {
    let claim = &issuer.claim;
    let value = claims[claim].as_str();
    let value = value.ok_or_else(|| format!("the token has no text in its claim `{claim}`"))?;
    if claim == "email" {
        check_verified(issuer, claims)?;
    }
    let differs = |(name, value): &(&String, &String)| claims[name] != **value;
    if let Some((name, value)) = issuer.required_claims.iter().find(differs) {
        return Err(format!("the token's claim `{name}` is not {value:?}"));
    }
    is_a_name(value).then_some(value).ok_or_else(|| format!("{:?} is no name", shortened(value)))
}

/// Entra ID has `xms_edov` for this. Cognito sends its switch as text.
fn check_verified(issuer: &Issuer, claims: &Claims) -> Result<(), String> {
    let stated = Vec::from_iter(
        ["email_verified", "xms_edov"].into_iter().filter(|it| !claims[it].is_null()),
    );
    match stated.iter().find(|it| claims[it] != true && claims[it] != "true") {
        Some(claim) => Err(format!("the token's `{claim}` is not true")),
        None if stated.is_empty() && !issuer.assume_email_verified => Err(
            "the token does not say whether its address is verified; use another `claim`, such as upn, or if no user \
             can choose her address, set assume_email_verified = true".into(),
        ),
        None => Ok(()),
    }
}

pub fn groups(issuer: &Issuer, claims: &Claims) -> Result<Vec<String>, String> {
    let Some(claim) = &issuer.groups_claim else { return Ok(Vec::new()) };
    let path = issuer.groups_path().filter(|_| claims[claim].is_null()).unwrap_or(vec![claim]);
    let found = path.iter().fold(claims, |outer, key| &outer[key]);
    let groups = one_or_many(found).iter().map(|it| it.as_str().map(String::from));
    let groups: Option<_> = groups.collect();
    groups.ok_or_else(|| format!("the token's claim `{claim}` is not a list of names"))
}

/// Entra ID leaves all of her groups out, if she has very many.
pub fn lacks_groups(issuer: &Issuer, claims: &Claims) -> bool {
    issuer.groups_claim.as_ref().is_some_and(|claim| !claims["_claim_names"][claim].is_null())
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
