//! Whom the members of a SCIM group stand for.

use foldhash::HashSet;
use serde_json::Value;

use super::resource::{items, text_at, value_of};
use crate::config::Settings;
use crate::source::directory::{Group, Member, Members, User};
use crate::source::list::List;
use crate::source::rest::field;

pub struct Reader<'a> {
    /// The attribute that lists a group's members, and the path to a name within each.
    list: &'a str,
    name_path: &'a str,
    ids: HashSet<&'a [u8]>,
    names: HashSet<&'a [u8]>,
}

/// One group's members.
#[derive(Default)]
pub struct Listed {
    resolved: Members,
    /// The value and the name of each member that can be resolved only once all groups are known.
    values: List,
    names: List,
    /// Whether one of them carries a user's id.
    has_ids: bool,
}

impl Listed {
    pub fn is_empty(&self) -> bool {
        self.resolved.is_empty() && self.values.is_empty()
    }
}

impl<'a> Reader<'a> {
    pub fn new(settings: &Settings<'a>, users: &'a [User]) -> Self {
        let path = settings.get("scim_path_username").unwrap_or("userName");
        let split = path.split_once('/').filter(|(list, _)| !list.starts_with("urn:"));
        let (list, name_path) = split.unwrap_or(("members", path));
        let ids = users.iter().map(|user| &*user.claim.origin).collect();
        Self { list, name_path, ids, names: users.iter().map(|user| &*user.claim.name).collect() }
    }

    /// Gives `None` if the group has no list at all.
    pub fn read(&self, group: &Value) -> Option<Listed> {
        let mut listed = Listed::default();
        for item in items(field(group, self.list)?) {
            let (value, name) = (value_of(item), text_at(item, self.name_path));
            let is_group =
                text_at(item, "type").is_some_and(|it| it.eq_ignore_ascii_case(b"group"));
            match (value.as_deref(), name.as_deref()) {
                (id, name) if is_group => {
                    listed.resolved.push(Member::Group(id.or(name).unwrap_or_default()))
                }
                (Some(id), _) | (None, Some(id)) if self.ids.contains(id) => {
                    listed.has_ids |= value.is_some();
                    listed.resolved.push(Member::Entry(id));
                }
                (Some(name), _) if item.is_string() && self.names.contains(name) => {
                    listed.resolved.push(Member::Name(name))
                }
                (Some(value), name) => {
                    listed.values.push(&[value]);
                    listed.names.push(&[name.unwrap_or(value)]);
                }
                (None, name) => listed.resolved.push(Member::Name(name.unwrap_or_default())),
            }
        }
        Some(Listed { resolved: listed.resolved.shrunk(), ..listed })
    }

    pub fn resolve(&self, groups: Vec<(Group, Option<Listed>)>) -> Vec<Group> {
        let group_ids: HashSet<_> =
            groups.iter().map(|(group, _)| group.claim.origin.clone()).collect();
        let uses_ids = groups.iter().flat_map(|(_, listed)| listed).any(|listed| listed.has_ids);
        let resolve = |(group, listed): (Group, Option<Listed>)| {
            let Listed { resolved: mut members, values, names, .. } = listed.unwrap_or_default();
            for (value, name) in values.iter().zip(names.iter()) {
                // She may be somebody whom the list of users leaves out. Her name may be another's
                // by now, and a display name is anyone's to choose.
                members.push(if uses_ids || group_ids.contains(value) {
                    Member::Entry(value)
                } else if self.names.contains(value) {
                    Member::Name(value)
                } else if self.name_path == "display" {
                    Member::Entry(value)
                } else {
                    Member::Name(name)
                });
            }
            Group { members, ..group }
        };
        groups.into_iter().map(resolve).collect()
    }
}
