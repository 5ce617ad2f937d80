//! What an entry of the directory has in common with this machine's own accounts.
//!
//! The kernel goes by ids, and sshd and sudo go by names, sudo in any capitals. So whoever could choose
//! either would get what the node gives to the local account or group.

use std::fmt::{self, Display, Formatter};
use std::path::Path;

use super::names::is_alike;
use crate::record::{Group, Passwd, Record, lines};
use crate::{Error, Escaped, Map, MapFile, Places};

/// The gid of `users`, which directories and distributions share.
const USERS_GID: u32 = 100;

/// Distributions ship it empty and grant nothing by its name, and directories often have one.
const STAFF: &[u8] = b"staff";

/// This machine's `/etc/passwd` and `/etc/group`.
#[derive(Default)]
pub struct Local {
    users: Vec<(Vec<u8>, u32)>,
    /// Each with its members.
    groups: Vec<(Vec<u8>, u32, Vec<Vec<u8>>)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Clash {
    pub kind: ClashKind,
    /// The name of the local account or group.
    pub local: Vec<u8>,
    /// What the directory has, as a line of the record of what is shared.
    pub key: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ClashKind {
    /// She has both its name and its uid.
    Mirror,
    Name,
    Uid,
    GroupName,
    Gid(u32),
}

impl Local {
    /// A file that is missing has no accounts.
    pub fn read() -> Result<Self, String> {
        let read = |map, path| {
            let file = MapFile::new(map, Places::File(Path::new(path))).even_untrusted();
            let text = file.read(|text| {
                let mut all = Vec::new();
                text.each_line(|_, line, dropped| {
                    all.extend(line.iter().filter(|_| dropped.is_none()))
                })?;
                Ok(all)
            });
            empty_if_missing(&file, text)
        };
        Ok(Self::parse(&read(Map::Passwd, "/etc/passwd")?, &read(Map::Group, "/etc/group")?))
    }

    pub fn parse(passwd: &[u8], group: &[u8]) -> Self {
        let users = lines(passwd).filter_map(|line| Passwd::parse(line).ok());
        let groups = lines(group).filter_map(|line| Group::parse(line).ok());
        Self {
            users: users.map(|it| (it.name.into(), it.uid)).collect(),
            groups: groups
                .map(|it| (it.name.into(), it.gid, it.members.map(Vec::from).collect()))
                .collect(),
        }
    }

    pub fn has_user(&self, user: &[u8]) -> bool {
        user == b"root" || self.users.iter().any(|(name, _)| name == user)
    }

    pub fn has_uid(&self, uid: u32) -> bool {
        uid == 0 || self.users.iter().any(|it| it.1 == uid)
    }

    /// The names of the groups that list her or have one of these gids.
    pub fn groups_of(&self, user: &[u8], gids: &[u32]) -> impl Iterator<Item = Vec<u8>> {
        let hers = self.groups.iter().filter(move |(_, gid, members)| {
            gids.contains(gid) || members.iter().any(|it| it == user)
        });
        hers.map(|(name, ..)| name.clone())
    }

    /// `uid` is `None` if her line is faulty.
    pub fn clash_of_user(&self, name: &[u8], uid: Option<u32>) -> Option<Clash> {
        let find =
            |is_it: &dyn Fn(&[u8], u32) -> bool| self.users.iter().find(|it| is_it(&it.0, it.1));
        let (kind, (local, _)) = match find(&|it, _| it == name) {
            Some(same) if Some(same.1) == uid => (ClashKind::Mirror, same),
            Some(same) => (ClashKind::Name, same),
            None => find(&|it, _| is_alike(it, name))
                .map(|it| (ClashKind::Name, it))
                .or_else(|| find(&|_, it| Some(it) == uid).map(|it| (ClashKind::Uid, it)))?,
        };
        let key = [b"user:", name, format!(":{}", uid.unwrap_or(u32::MAX)).as_bytes()].concat();
        Some(Clash { kind, local: local.clone(), key })
    }

    pub fn clash_of_group(&self, name: &[u8]) -> Option<Clash> {
        let is_unused = |it: &Clash| {
            it.local == STAFF && self.groups.iter().any(|it| it.0 == STAFF && it.2.is_empty())
        };
        self.namesake_of_group(name).filter(|it| !is_unused(it))
    }

    /// The same, or what will be one once the local group has members.
    pub fn namesake_of_group(&self, name: &[u8]) -> Option<Clash> {
        let (local, ..) = self
            .groups
            .iter()
            .find(|(local, gid, _)| is_alike(local, name) && *gid != USERS_GID)?;
        Some(Clash {
            kind: ClashKind::GroupName,
            local: local.clone(),
            key: [b"group:", name].concat(),
        })
    }

    pub fn clash_of_gid(&self, gid: u32) -> Option<Clash> {
        let (local, ..) = self.groups.iter().find(|it| it.1 == gid && gid != USERS_GID)?;
        Some(Clash {
            kind: ClashKind::Gid(gid),
            local: local.clone(),
            key: format!("gid:{gid}").into(),
        })
    }
}

impl Clash {
    /// Whether sites have it on purpose, so that it stays where a node had it before it was refused.
    pub fn is_usual(&self) -> bool {
        self.is_of_a_group() || self.kind == ClashKind::Mirror
    }

    pub fn is_of_a_group(&self) -> bool {
        matches!(self.kind, ClashKind::GroupName | ClashKind::Gid(_))
    }
}

impl Display for Clash {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let local = Escaped(&self.local);
        match self.kind {
            ClashKind::Mirror => {
                write!(f, "her entry has the name and uid of the local account {local}")
            }
            ClashKind::Name => write!(
                f,
                "her entry has the name of the local account {local}, and is not that account"
            ),
            ClashKind::Uid => write!(f, "her entry has the uid of the local account {local}"),
            ClashKind::GroupName => {
                write!(f, "a group of hers has the name of the local group {local}")
            }
            ClashKind::Gid(gid) => write!(f, "she has the gid {gid} of the local group {local}"),
        }?;
        f.write_str("; if that is meant, name it in a [[share]] of the policy")
    }
}

pub fn empty_if_missing<T: Default>(
    file: &MapFile<'_>,
    read: crate::Result<T>,
) -> Result<T, String> {
    match read {
        Err(Error::Missing) => Ok(T::default()),
        other => other.map_err(|error| file.describe(error)),
    }
}
