//! Which part of a SCIM resource means what. The fallbacks are those of CoreWeave's fork.

use serde_json::Value;

use crate::config::Settings;
use crate::source::directory::{
    Bytes, Claim, Group, Keys, Origin, Shadow, User, integer, shadow_numbers,
};

const ENTERPRISE: &str = "urn:ietf:params:scim:schemas:extension:enterprise:2.0:User";

/// Attribute names ignore case, and null is the same as absent.
pub fn field<'v>(object: &'v Value, name: &str) -> Option<&'v Value> {
    let by_any_case = || {
        object
            .as_object()?
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    };
    object.get(name).or_else(by_any_case).filter(|value| !value.is_null())
}

pub fn number(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| integer(value.as_str()?.as_bytes()))
}

pub fn origin(resource: &Value) -> Origin {
    first_text(resource, [Some("id"), Some("userName"), Some("displayName")])
        .map_or_else(|| resource.to_string().into_bytes().into(), Origin::from)
}

pub fn user(settings: &Settings<'_>, resource: &Value) -> User {
    let path = |key| settings.get(key);
    let [employee, home, shell] = ["employeeNumber", "homeDirectory", "loginShell"]
        .map(|name| format!("{ENTERPRISE}/{name}"));
    let first_number = |paths: &[Option<&str>]| {
        paths.iter().flatten().find_map(|path| number(at(resource, path)?))
    };
    let uid =
        first_number(&[path("scim_path_uid"), Some("id"), Some("externalId"), Some(&employee)]);
    let parts: Vec<_> = ["name/givenName", "name/familyName"]
        .into_iter()
        .filter_map(|part| first_text(resource, [Some(part)]))
        .collect();
    let joined = (!parts.is_empty()).then(|| parts.join(&b' ').into());
    let active = field(resource, "active")
        .map(|active| text(active).unwrap_or_default().to_ascii_lowercase());
    let (pattern, own_home) = (
        path("scim_override_home_directory"),
        first_text(resource, [path("scim_path_home_directory"), Some(&home)]),
    );
    let own_home = own_home.filter(|_| pattern.is_none());
    User {
        claim: Claim {
            origin: origin(resource),
            name: first_text(resource, [path("scim_path_username"), Some("userName")])
                .unwrap_or_default(),
            id: uid,
            ..Claim::default()
        },
        is_home_a_pattern: own_home.is_none(),
        home: own_home.unwrap_or_else(|| pattern.unwrap_or("/home/%u").as_bytes().into()),
        gid: first_number(&[path("scim_path_gid")]).or(uid),
        gecos: first_text(resource, [Some("name/formatted")])
            .or(joined)
            .or_else(|| first_text(resource, [Some("displayName")]))
            .unwrap_or_default(),
        shell: first_text(resource, [path("scim_path_login_shell"), Some(&shell)])
            .unwrap_or(path("scim_default_shell").unwrap_or("/bin/bash").as_bytes().into()),
        disabled: active
            .filter(|it| !matches!(&it[..], b"true" | b"1"))
            .map(|_| "active is not true"),
        ..User::default()
    }
}

/// The same for every user, since SCIM has nothing of shadow.
pub fn shadow_defaults(settings: &Settings<'_>) -> Option<[Option<i32>; 7]> {
    let default =
        |name| settings.get(&format!("scim_shadow_default_{name}")).unwrap_or_default().as_bytes();
    shadow_numbers(["lstchg", "min", "max", "warn", "inact", "expire", "flag"].map(default))
}

pub fn shadow(numbers: [Option<i32>; 7], origin: Origin) -> Option<Shadow> {
    Some(Shadow { origin, password: None, numbers: Some(numbers) }).filter(|it| !it.is_blank())
}

pub fn keys(path: &str, resource: &Value, origin: Origin) -> Keys {
    let keys = at(resource, path).map(items).unwrap_or_default();
    Keys { origin, values: keys.iter().filter_map(value_of).collect() }
}

/// Without its members.
pub fn group(settings: &Settings<'_>, resource: &Value) -> Group {
    let names =
        [settings.get("scim_path_groupname"), Some("displayName"), Some("name"), Some("id")];
    let gid = settings.get("scim_path_gid").and_then(|path| at(resource, path));
    let claim = Claim {
        origin: origin(resource),
        name: first_text(resource, names).unwrap_or_default(),
        id: gid.filter(|gid| *gid != "").map(|gid| number(gid).unwrap_or(-1)),
        ..Claim::default()
    };
    Group { claim, password: b"x".into(), ..Group::default() }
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

pub fn first_text<const N: usize>(resource: &Value, paths: [Option<&str>; N]) -> Option<Bytes> {
    paths
        .into_iter()
        .flatten()
        .find_map(|path| text(at(resource, path)?).filter(|text| !text.is_empty()))
}
