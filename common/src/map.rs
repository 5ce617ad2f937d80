//! The maps, the one table that describes them, and which record each has.

use crate::record::{
    Automount, Group, Gshadow, Host, Key, Keys, Netgroup, Passwd, Record, Shadow, Shutout, Skip,
    Sshkey, Subid, SudoRule,
};

/// Reports list the maps in this order, and nothing else depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Map {
    Passwd,
    Group,
    Shadow,
    Gshadow,
    Sshkey,
    Host,
    Netgroup,
    Automount,
    Sudoers,
    Subuid,
    Subgid,
    /// Which of several directories each user comes from.
    Origin,
    /// Who is shut out, and from when.
    Shutout,
    /// The further names by which a denial means a user.
    Names,
    /// Which account each address, principal name and lasting id stands for.
    Identity,
    /// The directory's own rules on who may use which service where, and whose password is each user's.
    Access,
}

/// The properties of a map, apart from the type of its record.
pub struct About {
    pub name: &'static str,
    /// What each field of a line is called, if changes are told field by field.
    pub fields: &'static [&'static str],
    /// What its id is called, if its lines have one.
    pub id: Option<&'static str>,
    /// The fields from this one on are lists of names.
    pub lists_from: Option<usize>,
    pub has_passwords: bool,
    /// Only root may read it, and no process may keep it between calls.
    pub is_secret: bool,
    /// The lines of one name add up. In the other maps, the first wins.
    pub every_line_counts: bool,
    /// Every process asks for it, nscd keeps it, and no site can do with an empty one.
    pub is_basic: bool,
    /// A directory can give it.
    pub is_synced: bool,
    /// The sync makes it beside passwd, so `maps` does not list it.
    pub is_implied: bool,
    /// Each line is part of one user or group, and so comes from that account's directory.
    pub is_of_accounts: bool,
    /// The mode of its file, where the machine has no `/etc/<map>` to follow.
    pub mode: u32,
    /// Maps with lower numbers are written first. A user has to be in passwd before her keys come.
    pub write_order: u8,
}

impl Map {
    pub const ALL: [Self; 16] = [
        Self::Passwd,
        Self::Group,
        Self::Shadow,
        Self::Gshadow,
        Self::Sshkey,
        Self::Host,
        Self::Netgroup,
        Self::Automount,
        Self::Sudoers,
        Self::Subuid,
        Self::Subgid,
        Self::Origin,
        Self::Shutout,
        Self::Names,
        Self::Identity,
        Self::Access,
    ];

    #[inline]
    pub const fn about(self) -> About {
        const DEFAULT: About = About {
            name: "",
            fields: &[],
            id: None,
            lists_from: None,
            has_passwords: false,
            is_secret: false,
            every_line_counts: false,
            is_basic: false,
            is_synced: true,
            is_implied: false,
            is_of_accounts: false,
            mode: 0o644,
            write_order: 7,
        };
        const OF_ACCOUNTS: About = About { is_of_accounts: true, ..DEFAULT };
        const BASIC: About = About { has_passwords: true, is_basic: true, ..OF_ACCOUNTS };
        const SHADOWED: About =
            About { has_passwords: true, is_secret: true, mode: 0o600, ..OF_ACCOUNTS };
        const MULTI_LINE: About = About { every_line_counts: true, ..DEFAULT };
        const IMPLIED: About = About { is_implied: true, ..OF_ACCOUNTS };
        match self {
            Self::Passwd => About {
                name: "passwd",
                fields: &["name", "password", "uid", "gid", "gecos", "home", "shell"],
                id: Some("uid"),
                write_order: 1,
                ..BASIC
            },
            Self::Group => About {
                name: "group",
                fields: &["name", "password", "gid", "members"],
                id: Some("gid"),
                lists_from: Some(3),
                write_order: 2,
                ..BASIC
            },
            Self::Shadow => About {
                name: "shadow",
                fields: &[
                    "name", "password", "lstchg", "min", "max", "warn", "inact", "expire", "flag",
                ],
                write_order: 3,
                ..SHADOWED
            },
            Self::Gshadow => About {
                name: "gshadow",
                fields: &["name", "password", "admins", "members"],
                lists_from: Some(2),
                is_synced: false,
                write_order: 4,
                ..SHADOWED
            },
            Self::Sshkey => About {
                name: "sshkey",
                every_line_counts: true,
                mode: 0o444,
                write_order: 6,
                ..OF_ACCOUNTS
            },
            Self::Host => About {
                name: "host",
                fields: &["name", "hosts"],
                lists_from: Some(1),
                write_order: 5,
                ..OF_ACCOUNTS
            },
            // Like groups, netgroups are written before the keys, as a login rule may deny one.
            Self::Netgroup => About { name: "netgroup", write_order: 5, ..DEFAULT },
            Self::Automount => About { name: "automount", ..MULTI_LINE },
            Self::Sudoers => About { name: "sudoers", is_secret: true, mode: 0o440, ..MULTI_LINE },
            Self::Subuid => About { name: "subuid", ..MULTI_LINE },
            Self::Subgid => About { name: "subgid", ..MULTI_LINE },
            Self::Origin => About { name: "origin", fields: &["name", "directory"], ..IMPLIED },
            // These two only refuse, so they go first.
            Self::Shutout => About {
                name: "shutout",
                fields: &["name", "uid", "day"],
                write_order: 0,
                ..IMPLIED
            },
            Self::Names => About {
                name: "names",
                fields: &["name", "names"],
                lists_from: Some(1),
                write_order: 0,
                ..IMPLIED
            },
            Self::Identity => About {
                name: "identity",
                fields: &["value", "user"],
                is_secret: true,
                mode: 0o600,
                ..IMPLIED
            },
            Self::Access => About {
                name: "access",
                fields: &["name", "rules"],
                lists_from: Some(1),
                write_order: 5,
                ..IMPLIED
            },
        }
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|map| map.name() == name)
    }

    #[inline]
    pub const fn name(self) -> &'static str {
        self.about().name
    }

    #[inline]
    pub const fn is_secret(self) -> bool {
        self.about().is_secret
    }

    #[inline]
    pub const fn every_line_counts(self) -> bool {
        self.about().every_line_counts
    }

    pub fn keys(self, line: &[u8]) -> Result<Keys<'_>, Skip> {
        match self {
            Self::Passwd => Passwd::parse(line).map(|record| record.keys()),
            Self::Group => Group::parse(line).map(|record| record.keys()),
            Self::Shadow => Shadow::parse(line).map(|record| record.keys()),
            Self::Gshadow => Gshadow::parse(line).map(|record| record.keys()),
            Self::Sshkey => Sshkey::parse(line).map(|record| record.keys()),
            Self::Host | Self::Origin | Self::Names | Self::Identity | Self::Access => {
                Host::parse(line).map(|record| record.keys())
            }
            Self::Shutout => Shutout::parse(line).map(|record| record.keys()),
            Self::Netgroup => Netgroup::parse(line).map(|record| record.keys()),
            Self::Automount => Automount::parse(line).map(|record| record.keys()),
            Self::Sudoers => SudoRule::parse(line).map(|record| record.keys()),
            Self::Subuid | Self::Subgid => Subid::parse(line).map(|record| record.keys()),
        }
    }

    /// Whether `line` is a valid record that `key` finds.
    pub fn matches(self, line: &[u8], key: Key<'_>) -> bool {
        self.keys(line).is_ok_and(|keys| keys.has(key))
    }
}
