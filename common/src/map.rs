//! The maps, and what a line of each can be found by.

use crate::record::{Group, Gshadow, Names, Passwd, Record, Shadow, Skip, Sshkey};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Map {
    Passwd,
    Group,
    Shadow,
    Gshadow,
    Sshkey,
}

impl Map {
    pub const ALL: [Self; 5] =
        [Self::Passwd, Self::Group, Self::Shadow, Self::Gshadow, Self::Sshkey];

    pub const fn name(self) -> &'static str {
        match self {
            Self::Passwd => "passwd",
            Self::Group => "group",
            Self::Shadow => "shadow",
            Self::Gshadow => "gshadow",
            Self::Sshkey => "sshkey",
        }
    }

    /// Whether the map holds password hashes, which no process may keep between calls.
    pub const fn is_secret(self) -> bool {
        matches!(self, Self::Shadow | Self::Gshadow)
    }

    /// Whether the lines of one name add up. In the other maps, the first wins.
    pub const fn every_line_counts(self) -> bool {
        matches!(self, Self::Sshkey)
    }

    pub fn keys(self, line: &[u8]) -> Result<Keys<'_>, Skip> {
        let named = |name| Keys { name, id: None, members: Names::default() };
        match self {
            Self::Passwd => Passwd::parse(line).map(|r| Keys { id: Some(r.uid), ..named(r.name) }),
            Self::Group => Group::parse(line).map(|r| Keys {
                name: r.name,
                id: Some(r.gid),
                members: r.members,
            }),
            Self::Shadow => Shadow::parse(line).map(|r| named(r.name)),
            Self::Gshadow => Gshadow::parse(line).map(|r| named(r.name)),
            Self::Sshkey => Sshkey::parse(line).map(|r| named(r.name)),
        }
    }

    /// Whether `line` is a valid record that `key` finds.
    pub fn matches(self, line: &[u8], key: Key<'_>) -> bool {
        self.keys(line).is_ok_and(|keys| match key {
            Key::Name(name) => keys.name == name,
            Key::Id(id) => keys.id == Some(id),
        })
    }
}

/// What a lookup asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    Name(&'a [u8]),
    Id(u32),
}

/// The parts of a record that the index has tables for.
pub struct Keys<'a> {
    pub name: &'a [u8],
    pub id: Option<u32>,
    /// The users who are granted `id`.
    pub members: Names<'a>,
}
