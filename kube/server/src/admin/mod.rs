//! An administrator's verbs.

pub mod bind;
mod kubectl;
mod tenants;
pub mod why;

use std::collections::BTreeSet;

use nsscache_generation::policy::Issuer;
use serde_json::Value;

fn prefixes(issuers: &[Issuer], of: fn(&Issuer) -> &str) -> BTreeSet<&str> {
    issuers.iter().map(of).collect()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The namespace, if it has one, and the name.
fn place_of(object: &Value) -> (&str, &str) {
    (text(&object["metadata"]["namespace"]), text(&object["metadata"]["name"]))
}

/// Whether `roles`, of both kinds, has the one that `binding` refers to.
fn has_role_of(roles: &[Value], binding: &Value) -> bool {
    let (kind, name) = (&binding["roleRef"]["kind"], text(&binding["roleRef"]["name"]));
    let namespace = if kind == "Role" { place_of(binding).0 } else { "" };
    roles.iter().any(|role| role["kind"] == *kind && place_of(role) == (namespace, name))
}

fn role_of(binding: &Value) -> String {
    format!("{} {}", text(&binding["roleRef"]["kind"]), text(&binding["roleRef"]["name"]))
}
