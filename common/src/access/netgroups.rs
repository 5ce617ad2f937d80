//! Whether a netgroup has a user on this node.

use std::collections::BTreeSet;
use std::path::Path;

use crate::record::{Netgroup, NetgroupMember, Record};
use crate::{Error, Key, Map, MapFile, Places, Store};

pub struct Netgroups<'a> {
    user: &'a [u8],
    node_names: Vec<&'a str>,
    /// As `files cache` asks them. nsscache's example has the sync write the first.
    sources: [(Store, Places<'a>); 2],
}

impl<'a> Netgroups<'a> {
    pub fn new(places: Places<'a>, user: &'a [u8], node_names: Vec<&'a str>) -> Self {
        Self {
            user,
            node_names,
            sources: all_places(places).map(|it| (Store::new(Map::Netgroup), it)),
        }
    }

    pub fn has_user(&self, netgroup: &str) -> Result<bool, String> {
        let (mut to_visit, mut seen) = (vec![netgroup.as_bytes().to_vec()], BTreeSet::new());
        while let Some(name) = to_visit.pop() {
            let line = self.line_of(&name)?;
            for member in Netgroup::parse(&line).into_iter().flat_map(|it| it.members) {
                match member {
                    NetgroupMember::Triple([host, user, _]) if self.fits(host, user) => {
                        return Ok(true);
                    }
                    NetgroupMember::Nested(name) if seen.insert(name.to_vec()) => {
                        to_visit.push(name.into())
                    }
                    NetgroupMember::Triple(_) | NetgroupMember::Nested(_) => {}
                }
            }
        }
        Ok(false)
    }

    /// Lists of users are written `(-,ann,)`, and lists of hosts `(node1,-,)`.
    fn fits(&self, host: Option<&[u8]>, user: Option<&[u8]>) -> bool {
        let is_ours =
            |host: &[u8]| self.node_names.iter().any(|it| host.eq_ignore_ascii_case(it.as_bytes()));
        match host {
            Some(b"-") => user == Some(self.user),
            _ => host.is_none_or(is_ours) && user.is_none_or(|user| user == self.user),
        }
    }

    fn line_of(&self, name: &[u8]) -> Result<Vec<u8>, String> {
        let take =
            |line: &[u8]| Map::Netgroup.matches(line, Key::Name(name)).then(|| line.to_vec());
        for (store, places) in &self.sources {
            match store.first(*places, Key::Name(name), &take) {
                Ok(Some(line)) => return Ok(line),
                Ok(None) | Err(Error::Missing) => {}
                Err(error) => return Err(MapFile::new(Map::Netgroup, *places).describe(error)),
            }
        }
        Ok(Vec::new())
    }
}

/// Whether anything could tell who is in it. An `/etc/netgroup` without it does not stand in for a
/// map that is missing.
pub fn can_know_netgroup(places: Places<'_>, name: &str) -> bool {
    let line = || Netgroups::new(places, &[], Vec::new()).line_of(name.as_bytes());
    MapFile::new(Map::Netgroup, places).stamp() != Err(Error::Missing)
        || line().is_ok_and(|line| !line.is_empty())
}

fn all_places(places: Places<'_>) -> [Places<'_>; 2] {
    [Places::File(Path::new("/etc/netgroup")), places]
}
