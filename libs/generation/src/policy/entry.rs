//! What an item can say, and the key under which one item overrides another.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use super::kubernetes::{ApiServer, Issuer};
use super::leavers::{OnRevoke, SlurmAccount};
use crate::keys::fingerprint;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    MaxAge,
    MaxAgeExempt,
    HostAttribute,
    AccessMap,
    EveryDoor,
    Login(Subject),
    Sudo(Subject),
    Share(Subject),
    /// By its key.
    SshAuthority(String),
    Issuer(String),
    ApiServer,
    OnRevoke,
    MaxRevokedPercent,
    /// By its group and its account.
    SlurmAccount(String, Option<String>),
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    User(String),
    Group(String),
    Netgroup(String),
}

#[derive(PartialEq)]
pub enum Entry {
    MaxAge(Duration),
    MaxAgeExempt(BTreeSet<String>),
    HostAttribute,
    AccessMap,
    EveryDoor,
    Login {
        subject: Subject,
        allow: bool,
    },
    Sudo(Subject, Sudo),
    /// A local account or group whose name or id the directory may have.
    Share(Subject),
    /// Its key's type and base64.
    SshAuthority(String),
    Issuer(Issuer),
    ApiServer(ApiServer),
    OnRevoke(OnRevoke),
    MaxRevokedPercent(u8),
    SlurmAccount(SlurmAccount),
}

#[derive(PartialEq)]
pub struct Sudo {
    /// Each is a list of words. With none, every command is allowed.
    pub commands: BTreeSet<Vec<String>>,
    pub run_as: String,
    pub needs_password: bool,
}

impl Subject {
    pub fn name(&self) -> &str {
        let (Self::User(name) | Self::Group(name) | Self::Netgroup(name)) = self;
        name
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::User(name) => write!(f, "user {name}"),
            Self::Group(name) => write!(f, "group {name}"),
            Self::Netgroup(name) => write!(f, "netgroup {name}"),
        }
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::MaxAge => f.write_str("max_age"),
            Self::MaxAgeExempt => f.write_str("max_age_exempt"),
            Self::HostAttribute => f.write_str("host_attribute"),
            Self::AccessMap => f.write_str("access_map"),
            Self::EveryDoor => f.write_str("every_door"),
            Self::Login(subject) => write!(f, "login {subject}"),
            Self::Sudo(subject) => write!(f, "sudo {subject}"),
            Self::Share(subject) => write!(f, "share {subject}"),
            Self::SshAuthority(key) => {
                write!(f, "ssh_authority {}", fingerprint(key.as_bytes()).unwrap_or_default())
            }
            Self::Issuer(url) => write!(f, "issuer {url}"),
            Self::ApiServer => f.write_str("api_server"),
            Self::OnRevoke => f.write_str("on_revoke"),
            Self::MaxRevokedPercent => f.write_str("max_revoked_percent"),
            Self::SlurmAccount(group, None) => write!(f, "slurm_account for group {group}"),
            Self::SlurmAccount(group, Some(account)) => {
                write!(f, "slurm_account {account} for group {group}")
            }
        }
    }
}
