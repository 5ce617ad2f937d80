//! Which part of a SCIM resource means what. The fallbacks are those of CoreWeave's fork.

use std::collections::HashSet;

use serde_json::Value;

use crate::config::Settings;
use crate::directory::{Bytes, Group, Keys, Member, Origin, Shadow, User, integer, shadow_numbers};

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
        .unwrap_or_else(|| resource.to_string().into_bytes().into())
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
    let mut user = User {
        origin: origin(resource),
        name: first_text(resource, [path("scim_path_username"), Some("userName")])
            .unwrap_or_default(),
        uid,
        gid: first_number(&[path("scim_path_gid")]).or(uid),
        gecos: first_text(resource, [Some("name/formatted")])
            .or(joined)
            .or_else(|| first_text(resource, [Some("displayName")]))
            .unwrap_or_default(),
        shell: first_text(resource, [path("scim_path_login_shell"), Some(&shell)])
            .unwrap_or(path("scim_default_shell").unwrap_or("/bin/bash").as_bytes().into()),
        is_disabled: active.is_some_and(|active| !matches!(&active[..], b"true" | b"1")),
        ..User::default()
    };
    match (
        path("scim_override_home_directory"),
        first_text(resource, [path("scim_path_home_directory"), Some(&home)]),
    ) {
        (None, Some(home)) => user.home = home,
        (pattern, _) => user.set_home_from(pattern.unwrap_or("/home/%u")),
    }
    user
}

/// The same for every user, since SCIM has nothing of shadow.
pub fn shadow_defaults(settings: &Settings<'_>) -> Option<[Option<i32>; 7]> {
    let default =
        |name| settings.get(&format!("scim_shadow_default_{name}")).unwrap_or_default().as_bytes();
    shadow_numbers(["lstchg", "min", "max", "warn", "inact", "expire", "flag"].map(default))
}

pub fn shadow(numbers: [Option<i32>; 7], resource: &Value) -> Shadow {
    Shadow { origin: origin(resource), password: None, numbers: Some(numbers) }
}

pub fn keys(path: &str, resource: &Value) -> Keys {
    let keys = at(resource, path).map(items).unwrap_or_default();
    Keys { origin: origin(resource), values: keys.iter().filter_map(value_of).collect() }
}

/// The attribute that lists a group's members, and the path to a name within each.
pub fn member_path<'s>(settings: &Settings<'s>) -> (&'s str, &'s str) {
    let path = settings.get("scim_path_username").unwrap_or("userName");
    path.split_once('/').filter(|(list, _)| !list.starts_with("urn:")).unwrap_or(("members", path))
}

/// The users whom a member can stand for.
pub struct Known<'a> {
    ids: HashSet<&'a [u8]>,
    names: HashSet<&'a [u8]>,
    /// Whether this server's members carry their user's id.
    uses_ids: bool,
}

impl<'a> Known<'a> {
    pub fn new(users: &'a [User], groups: &[Value], list: &str) -> Self {
        let ids: HashSet<_> = users.iter().map(|user| &*user.origin).collect();
        let mut members = groups.iter().filter_map(|group| field(group, list)).flat_map(items);
        let uses_ids = members.any(|member| value_of(member).is_some_and(|id| ids.contains(&*id)));
        Self { ids, names: users.iter().map(|user| &*user.name).collect(), uses_ids }
    }
}

pub fn group(settings: &Settings<'_>, resource: &Value, known: &Known<'_>) -> Group {
    let (list, name_path) = member_path(settings);
    let member = |item: &Value| {
        let id = value_of(item);
        let name = first_text(item, [Some(name_path)]);
        let is_group = first_text(item, [Some("type")])
            .is_some_and(|kind| kind.eq_ignore_ascii_case(b"group"));
        match (id, name) {
            _ if is_group => None,
            (Some(id), _) | (None, Some(id)) if known.ids.contains(&*id) => Some(Member::Entry(id)),
            (Some(value), _) if known.names.contains(&*value) => Some(Member::Name(value)),
            // Somebody whom the list of users leaves out. Her name may be another's by now, and a
            // display name is anyone's to choose.
            (Some(_), _) if known.uses_ids || name_path == "display" => None,
            (id, name) => name.or(id).map(Member::Name),
        }
    };
    Group {
        origin: origin(resource),
        name: first_text(
            resource,
            [settings.get("scim_path_groupname"), Some("displayName"), Some("name"), Some("id")],
        )
        .unwrap_or_default(),
        gid: settings.get("scim_path_gid").and_then(|path| number(at(resource, path)?)),
        sid: None,
        members: field(resource, list)
            .map(items)
            .unwrap_or_default()
            .iter()
            .filter_map(member)
            .collect(),
    }
}

fn at<'v>(resource: &'v Value, path: &str) -> Option<&'v Value> {
    path.split('/').try_fold(resource, field)
}

/// A single value stands for a list of one.
fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// An item of a list is a value, or an object that has one.
fn value_of(item: &Value) -> Option<Bytes> {
    text(field(item, "value").unwrap_or(item))
}

fn text(value: &Value) -> Option<Bytes> {
    match value {
        Value::String(text) => Some(text.as_bytes().into()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string().into_bytes().into()),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

fn first_text<const N: usize>(resource: &Value, paths: [Option<&str>; N]) -> Option<Bytes> {
    paths
        .into_iter()
        .flatten()
        .find_map(|path| text(at(resource, path)?).filter(|text| !text.is_empty()))
}
