//! What a policy says of the sessions and the Slurm accounts of those who come and go.

use std::fmt;

use anyhow::{Result, ensure};
use glob::Pattern;
use serde::{Deserialize, Serialize};

use crate::guard::MAX_REMOVED_PERCENT;

/// The account above all others.
pub const ROOT_ACCOUNT: &str = "root";

/// What Slurm's columns hold.
const MAX_SLURM_NAME: usize = 255;

/// What a node does to a user whom it shuts out. The gentlest comes first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OnRevoke {
    Keep,
    #[default]
    Disconnect,
    End,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlurmAccount {
    /// A name or a pattern.
    pub group: String,
    /// Without it, each group is the account of its name.
    pub account: Option<String>,
    pub parent: String,
    /// Whether the associations that were made by hand follow the groups too.
    pub adopt: bool,
}

/// These settings as they come out on one node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leavers {
    pub on_revoke: Option<OnRevoke>,
    pub max_revoked_percent: Option<u8>,
    pub slurm_accounts: Vec<SlurmAccount>,
}

impl Leavers {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn percent(&self) -> f64 {
        self.max_revoked_percent.map_or(MAX_REMOVED_PERCENT, f64::from)
    }

    /// What these leave unsaid comes from `other`.
    pub fn or(mut self, other: Self) -> Self {
        self.slurm_accounts.extend(other.slurm_accounts);
        Self {
            on_revoke: self.on_revoke.or(other.on_revoke),
            max_revoked_percent: self.max_revoked_percent.or(other.max_revoked_percent),
            ..self
        }
    }
}

impl SlurmAccount {
    pub(super) fn check(&self) -> Result<()> {
        let group = &self.group;
        ensure!(
            !group.is_empty() && !group.contains(char::is_control) && self.pattern().is_some(),
            "{group:?} is neither a group's name nor a pattern"
        );
        for name in self.account.iter().chain([&self.parent]) {
            ensure!(
                is_slurm_name(name.as_bytes()) && *name == name.to_ascii_lowercase(),
                "{name:?} is no name for an account: use small letters, digits and . _ @ $ + -"
            );
        }
        let account = self.account.as_ref().unwrap_or(group);
        ensure!(*account != self.parent, "the account {account} cannot be its own parent");
        ensure!(account != ROOT_ACCOUNT, "no group can be the account {ROOT_ACCOUNT}");
        Ok(())
    }

    pub fn pattern(&self) -> Option<Pattern> {
        Pattern::new(&self.group).ok()
    }
}

/// sacctmgr splits a name at a comma, changes its quotes, and takes an empty one for all. Its
/// database takes a letter with an accent for the plain one.
pub fn is_slurm_name(name: &[u8]) -> bool {
    name.first().is_some_and(|it| it.is_ascii_alphanumeric() || *it == b'_')
        && name.len() <= MAX_SLURM_NAME
        && name.iter().all(|it| it.is_ascii_alphanumeric() || b"._@$+-".contains(it))
}

impl fmt::Display for OnRevoke {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Keep => "keep",
            Self::Disconnect => "disconnect",
            Self::End => "end",
        })
    }
}
