//! A tenant's users and groups, as far as the deltas have told. An item may repeat, and may hold only
//! what has changed, so each is merged into what is known.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use nsscache_common::Map;
use serde_json::Value;

use crate::source::directory::{Origin, digest};

const REMOVED: &str = "@removed";

/// The digest of an object's id. A million memberships would take ten times the memory as text.
pub type Key = u64;

pub type Text = Option<Box<str>>;

pub trait Object: Default + Send + 'static {
    const MAP: Map;
    const COLLECTION: &str;
    /// Graph gives most of these only to a query that selects them.
    const PROPERTIES: &str;

    /// Says whether that has changed anything.
    fn merge(&mut self, item: &Value) -> bool;

    fn is_shut_out(&self) -> bool {
        false
    }
}

/// Each with its id.
#[derive(Default)]
pub struct Objects<T>(BTreeMap<Key, (Origin, T)>);

#[derive(Default)]
pub struct Applied {
    pub is_a_change: bool,
    /// The id of a user who was not shut out until now.
    pub revoked: Option<Origin>,
}

#[derive(Default)]
pub struct User {
    pub principal: Text,
    pub mail: Text,
    pub full_name: Text,
    pub kind: Text,
    pub on_premises: OnPremises,
    /// It is `None` if the application may not read it.
    pub is_enabled: Option<bool>,
    /// She can be restored for 30 days, and stays in her groups meanwhile.
    pub is_removed: bool,
}

#[derive(Default)]
pub struct Group {
    pub name: Text,
    pub on_premises: OnPremises,
    pub is_for_security: bool,
    /// Devices and applications too.
    pub members: BTreeSet<Key>,
    pub is_removed: bool,
}

/// What an object has from Active Directory.
#[derive(Default)]
pub struct OnPremises {
    pub name: Text,
    pub sid: Text,
}

pub fn key(id: &str) -> Key {
    digest(id.to_ascii_lowercase().as_bytes())
}

impl<T: Object> Objects<T> {
    pub fn apply(&mut self, item: &Value) -> Result<Applied> {
        let id = id_of(item)?;
        let (_, object) =
            self.0.entry(key(id)).or_insert_with(|| (id.as_bytes().into(), T::default()));
        let (was_shut_out, is_a_change) = (object.is_shut_out(), object.merge(item));
        let revoked = (object.is_shut_out() && !was_shut_out).then(|| id.as_bytes().into());
        Ok(Applied { is_a_change, revoked })
    }

    pub fn get(&self, key: Key) -> Option<&(Origin, T)> {
        self.0.get(&key)
    }

    pub fn iter(&self) -> impl Iterator<Item = (Key, &Origin, &T)> {
        self.0.iter().map(|(&key, (id, object))| (key, id, object))
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }
}

impl Object for User {
    const MAP: Map = Map::Passwd;
    const COLLECTION: &str = "users";
    const PROPERTIES: &str = "id,accountEnabled,userPrincipalName,mail,displayName,userType,\
        onPremisesSamAccountName,onPremisesSecurityIdentifier";

    fn merge(&mut self, item: &Value) -> bool {
        set(&mut self.is_removed, Some(item.get(REMOVED).is_some()))
            | set(&mut self.is_enabled, item.get("accountEnabled").map(Value::as_bool))
            | set(&mut self.principal, text(item, "userPrincipalName"))
            | set(&mut self.mail, text(item, "mail"))
            | set(&mut self.full_name, text(item, "displayName"))
            | set(&mut self.kind, text(item, "userType"))
            | self.on_premises.merge(item)
    }

    fn is_shut_out(&self) -> bool {
        self.is_removed || self.is_enabled == Some(false)
    }
}

impl Object for Group {
    const MAP: Map = Map::Group;
    const COLLECTION: &str = "groups";
    const PROPERTIES: &str = "id,displayName,securityEnabled,onPremisesSamAccountName,onPremisesSecurityIdentifier,members";

    fn merge(&mut self, item: &Value) -> bool {
        let mut is_a_change = set(&mut self.is_removed, Some(item.get(REMOVED).is_some()))
            | set(&mut self.name, text(item, "displayName"))
            | set(&mut self.is_for_security, item.get("securityEnabled").map(|it| it == true))
            | self.on_premises.merge(item);
        for member in item["members@delta"].as_array().into_iter().flatten() {
            let Ok(key) = id_of(member).map(key) else { continue };
            is_a_change |= match member.get(REMOVED) {
                Some(_) => self.members.remove(&key),
                None => self.members.insert(key),
            };
        }
        is_a_change
    }
}

impl OnPremises {
    fn merge(&mut self, item: &Value) -> bool {
        set(&mut self.name, text(item, "onPremisesSamAccountName"))
            | set(&mut self.sid, text(item, "onPremisesSecurityIdentifier"))
    }
}

fn id_of(item: &Value) -> Result<&str> {
    item["id"].as_str().filter(|it| !it.is_empty()).context("an item has no id")
}

/// A property that is absent has not changed, and one that is null has been cleared.
fn text(item: &Value, name: &str) -> Option<Text> {
    item.get(name).map(|it| it.as_str().filter(|it| !it.is_empty()).map(Box::from))
}

fn set<T: PartialEq>(field: &mut T, new: Option<T>) -> bool {
    new.filter(|new| new != field).map(|new| *field = new).is_some()
}
