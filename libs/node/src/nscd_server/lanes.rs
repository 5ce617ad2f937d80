//! Which lookups can keep each other waiting. A name service whose server is down holds up each request
//! that reaches it, and must take no worker from those that are answered before it.

use std::path::Path;

use nsscache_common::{Key, Map, Places, Store};

use super::protocol::Request;
use crate::system::name_service::Wanted;

/// `nsswitch.conf` has a line for each of the first three, and may lead any of them to such a service.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Lane {
    KnownUser,
    KnownGroup,
    GroupsOf,
    /// Neither `/etc` nor the cache has it.
    Unknown,
}

pub const LANES: usize = 4;

/// Each has the store of the cache, and that of `/etc`.
pub struct Sorter {
    users: [Store; 2],
    groups: [Store; 2],
}

impl Sorter {
    pub fn new() -> Self {
        let [users, groups] = [Map::Passwd, Map::Group].map(|map| [map; 2].map(Store::for_server));
        Self { users, groups }
    }

    pub fn lane_of(&self, request: &Request) -> Lane {
        let (lane, map, stores, local, wanted) = match request {
            Request::User(it) => (Lane::KnownUser, Map::Passwd, &self.users, "/etc/passwd", it),
            Request::Group(it) => (Lane::KnownGroup, Map::Group, &self.groups, "/etc/group", it),
            Request::GroupsOf(_) => return Lane::GroupsOf,
            Request::Invalidate => return Lane::KnownUser,
        };
        let key = match wanted {
            Wanted::Name(name) => Key::Name(name.as_bytes()),
            Wanted::Id(id) => Key::Id(*id),
        };
        let has_it = |(store, places): (&Store, _)| {
            store.first(places, key, &|line| map.matches(line, key).then_some(())) == Ok(Some(()))
        };
        let is_known =
            stores.iter().zip([Places::Standard, Places::File(Path::new(local))]).any(has_it);
        if is_known { lane } else { Lane::Unknown }
    }
}
