//! The private parsers, for the targets in `tests/fuzz`.

use nsscache_common::Map;
use serde_json::Value;

use crate::config::Config;
use crate::ledger::Ledger;
use crate::source::directory::Group;
pub use crate::source::ldap::{ber, dn, entry, filter};
use crate::source::map_files::{automount, lines};
use crate::source::rest;
use crate::source::scim::members::Reader;
use crate::source::scim::resource;

pub fn ledger_text(ledger: &Ledger) -> Vec<u8> {
    ledger.to_text()
}

/// Reads each resource in `json` as a user and as a group. Gives how many members each group lists,
/// and how many it has once they are resolved.
pub fn scim_members(config: &Config, json: &[u8]) -> Vec<(usize, usize)> {
    let settings = config.settings(Map::Group);
    let all: Value = serde_json::from_slice(json).unwrap_or_default();
    let all = resource::items(&all);
    let users: Vec<_> = all.iter().map(|it| resource::user(&settings, it)).collect();
    let reader = Reader::new(&settings, &users);
    let groups = all.iter().map(|it| (resource::group(&settings, it), reader.read(it))).collect();
    let count = |(resource, group): (&Value, Group)| {
        resource::keys("keys", resource, group.claim.origin.clone());
        let listed = rest::field(resource, "members").map(resource::items);
        (listed.unwrap_or_default().len(), group.members.iter().count())
    };
    all.iter().zip(reader.resolve(groups)).map(count).collect()
}

/// How many entries a downloaded file gives. One that is refused gives none.
pub fn downloaded_entries(map: Map, content: &[u8]) -> usize {
    match map == Map::Automount {
        true => automount::read(b"auto.x", content).map_or(0, |all| all.len() - 1),
        false => lines::read(map, content, "", &|_| ()).map_or(0, |all| all.entries()),
    }
}
