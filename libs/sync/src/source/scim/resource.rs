//! Which part of a SCIM resource means what. The fallbacks are those of CoreWeave's fork.

use anyhow::{Context, Result};
use nsscache_generation::identity::Match;
use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use crate::config::{ASSIGN_IDS, Settings};
use crate::source::directory::{Bytes, Claim, Group, Keys, Origin, User};
use crate::source::directory::{SHADOW_FIELDS, USUAL_SHELL, integer, lasting_id, shadow_numbers};
use crate::source::list::List;
use crate::source::reasons::{INACTIVE, SHOWS_ACTIVE};
use crate::source::rest::field;

const ENTERPRISE: &str = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User";

pub fn number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| integer(value.as_str()?.as_bytes()))
}

pub fn origin(resource: &Value) -> Origin {
    first_text(resource, None, &["id", "userName", "displayName"])
        .map_or_else(|| resource.to_string().into_bytes().into(), Origin::from)
}

pub fn user(settings: &Settings<'_>, resource: &Value) -> User {
    let [employee, home, shell] = ["employeeNumber", "homeDirectory", "loginShell"]
        .map(|name| format!("{ENTERPRISE}/{name}"));
    let read = |key, fallback| first_text(resource, settings.get(key), &[fallback]);
    let number_at = |path| number(at(resource, path)?);
    // A number that happens to stand there is no uid to a site that assigns them.
    let others = ["id", "externalId", &employee].into_iter();
    let others = others.filter(|_| settings.get(ASSIGN_IDS).is_none());
    let id = settings.get("scim_path_uid").into_iter().chain(others).find_map(number_at);
    let name = read("scim_path_username", "userName").unwrap_or_default();
    let pattern = settings.get("scim_override_home_directory");
    let home = read("scim_path_home_directory", &home).filter(|_| pattern.is_none());
    let default_shell = settings.get("scim_default_shell").unwrap_or(USUAL_SHELL).as_bytes();
    let active = field(resource, "active").map(|active| text(active).unwrap_or_default());
    let shown_locks = if active.is_some() { SHOWS_ACTIVE } else { 0 };
    let is_active = active.is_none_or(|it| it.eq_ignore_ascii_case(b"true") || *it == *b"1");
    User {
        claim: claim(resource, name, id),
        shown_locks,
        identities: identities(resource),
        is_home_a_pattern: home.is_none(),
        home: home.unwrap_or_else(|| pattern.unwrap_or("/home/%u").as_bytes().into()),
        gid: settings.get("scim_path_gid").and_then(number_at).or(id),
        gecos: full_name(resource).unwrap_or_default(),
        shell: read("scim_path_login_shell", &shell).unwrap_or_else(|| default_shell.into()),
        disabled: (!is_active).then_some(INACTIVE),
        ..User::default()
    }
}

fn identities(user: &Value) -> List {
    let addresses =
        field(user, "emails").map(items).unwrap_or_default().iter().filter_map(value_of);
    let upn = text_at(user, "userName").filter(|name| name.contains(&b'@'));
    let ids = ["id", "externalId"].into_iter().filter_map(|path| text_at(user, path));
    let addresses =
        addresses.map(|it| Match::Mail.key(&it)).chain(upn.map(|it| Match::Upn.key(&it)));
    addresses.chain(ids.map(|it| Match::Id.key(&it))).collect()
}

fn claim(resource: &Value, name: Bytes, id: Option<i64>) -> Claim {
    let time = at(resource, "meta/lastModified").and_then(Value::as_str);
    let time = time.and_then(|time| OffsetDateTime::parse(time, &Rfc3339).ok());
    let changed_at = time.and_then(|it| u64::try_from(it.unix_timestamp_nanos() / 1000).ok());
    Claim {
        origin: origin(resource),
        lasting_id: text_at(resource, "id").and_then(|id| lasting_id("id", &id)),
        name,
        id,
        changed_at: changed_at.unwrap_or(0),
        ..Claim::default()
    }
}

fn full_name(user: &Value) -> Option<Bytes> {
    let parts = ["name/givenName", "name/familyName"].map(|path| text_at(user, path));
    let joined = parts.into_iter().flatten().reduce(|a, b| [a, b].join(&b' ').into());
    text_at(user, "name/formatted").or(joined).or_else(|| text_at(user, "displayName"))
}

/// They are the same for every user, since SCIM has nothing like shadow.
pub fn shadow_defaults(settings: &Settings<'_>) -> Result<[Option<i32>; 7]> {
    let key = |name| format!("scim_shadow_default_{name}");
    let fields = SHADOW_FIELDS.map(|name| settings.get(&key(name)).unwrap_or_default().as_bytes());
    let error = || format!("{}: a value is not a number", settings.place(&key("*")));
    shadow_numbers(fields).with_context(error)
}

pub fn keys(path: &str, resource: &Value, origin: Origin) -> Keys {
    let keys = at(resource, path).map(items).unwrap_or_default();
    Keys { origin, values: keys.iter().filter_map(value_of).collect() }
}

/// The group's members are read separately.
pub fn group(settings: &Settings<'_>, resource: &Value) -> Group {
    let path = settings.get("scim_path_groupname");
    let name = first_text(resource, path, &["displayName", "name", "id"]).unwrap_or_default();
    let gid = settings.get("scim_path_gid").and_then(|path| at(resource, path));
    let id = gid.filter(|gid| *gid != "").map(|gid| number(gid).unwrap_or(-1));
    Group { claim: claim(resource, name, id), password: b"x".into(), ..Group::default() }
}

fn at<'v>(resource: &'v Value, path: &str) -> Option<&'v Value> {
    path.split('/').try_fold(resource, field)
}

/// A single value stands for a list of one.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// An item of a list is a value, or an object that has one.
pub fn value_of(item: &Value) -> Option<Bytes> {
    text(field(item, "value").unwrap_or(item))
}

fn text(value: &Value) -> Option<Bytes> {
    match value {
        Value::String(text) => Some(text.as_bytes().into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into_bytes().into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

/// An empty text counts as none.
pub fn text_at(resource: &Value, path: &str) -> Option<Bytes> {
    text(at(resource, path)?).filter(|text| !text.is_empty())
}

fn first_text(resource: &Value, configured: Option<&str>, fallbacks: &[&str]) -> Option<Bytes> {
    configured.iter().chain(fallbacks).find_map(|path| text_at(resource, path))
}
