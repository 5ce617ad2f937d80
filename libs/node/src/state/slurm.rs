//! What `nsscachectl slurm` has made, and what it has to put back. Slurm has no place for that.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use nsscache_common::shown;
use serde::{Deserialize, Serialize};

use super::file::{SLURM, VERSION};
use super::surge::Surge;
use crate::fs::read_trusted;

pub const FOLDER: &str = "/var/lib/nsscache";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SlurmRecord {
    version: u32,
    pub cluster: String,
    /// Each account that we have made, and the parent that we last gave it.
    pub accounts: BTreeMap<String, String>,
    pub users: BTreeMap<String, UserRecord>,
    /// Each job or task of an array that we hold, and whether its owner could release it before.
    pub jobs: BTreeMap<String, bool>,
    pub surge: Surge,
    /// Those of the last run.
    pub problems: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserRecord {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uid: Option<u32>,
    /// Where her association is one that we have made or adopted.
    pub accounts: BTreeSet<String>,
    /// Whether we have just made her, and slurmctld has yet to show that it knows her uid.
    #[serde(skip_serializing_if = "is_default")]
    pub is_new: bool,
    /// Whether we have seen her as a leaver, so that a later holder of her uid is somebody else.
    #[serde(skip_serializing_if = "is_default")]
    pub has_left: bool,
    /// The accounts that she keeps only since a guard holds their loss.
    #[serde(skip_serializing_if = "is_default")]
    pub held: BTreeSet<String>,
    /// By `ACCOUNT/PARTITION`.
    #[serde(skip_serializing_if = "is_default")]
    pub closed: BTreeMap<String, Closed>,
    #[serde(skip_serializing_if = "is_default")]
    pub rights: Rights,
    /// Her own default account, and the one that we have put in its place.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<[String; 2]>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Closed {
    /// For each limit that we have set to 0, what it was. It is empty if there was none.
    pub saved: [Option<String>; 4],
    /// When all four were first seen to be 0, in seconds since 1970.
    pub since: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rights {
    pub admin_level: Option<String>,
    pub coordinates: BTreeSet<String>,
}

impl Closed {
    /// Whether it keeps waiting jobs from starting, or is about to.
    pub fn is_whole(&self) -> bool {
        self.since.is_some() || self.saved[2..].iter().any(Option::is_some)
    }
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

impl Default for SlurmRecord {
    fn default() -> Self {
        let (cluster, accounts, users, jobs, surge, problems) = Default::default();
        Self { version: VERSION, cluster, accounts, users, jobs, surge, problems }
    }
}

impl SlurmRecord {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let file = SLURM.at(folder);
        let Some(json) = read_trusted(&file.path)? else { return Ok(None) };
        let damaged = || format!("{}: it is damaged; restore it from a backup", shown(&file.path));
        let record: Self = serde_json::from_slice(&json).with_context(damaged)?;
        file.check_version(record.version).map(|()| Some(record))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        SLURM.at(folder).write(&serde_json::to_vec(self)?)
    }
}
