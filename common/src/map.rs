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
        match self {
            Self::Passwd => Passwd::parse(line).map(|record| record.keys()),
            Self::Group => Group::parse(line).map(|record| record.keys()),
            Self::Shadow => Shadow::parse(line).map(|record| record.keys()),
            Self::Gshadow => Gshadow::parse(line).map(|record| record.keys()),
            Self::Sshkey => Sshkey::parse(line).map(|record| record.keys()),
        }
    }

    /// Whether `line` is a valid record that `key` finds.
    pub fn matches(self, line: &[u8], key: Key<'_>) -> bool {
        self.keys(line).is_ok_and(|keys| keys.has(key))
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

impl<'a> Keys<'a> {
    #[inline]
    pub(crate) fn named(name: &'a [u8]) -> Self {
        Self { name, id: None, members: Names::default() }
    }

    #[inline]
    pub fn has(&self, key: Key<'_>) -> bool {
        match key {
            Key::Name(name) => self.name == name,
            Key::Id(id) => self.id == Some(id),
        }
    }
}
