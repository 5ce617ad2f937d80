//! What `enable` puts on a machine and `disable` takes off it.

pub mod changes;
pub mod sshd_hook;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use nsscache_common::Map;
use serde::{Deserialize, Serialize};

use crate::output::{say, warn};
use crate::system::{nscd, nsswitch, read_settings, sshd, to_bytes};
use changes::Changes;

pub const RECORD: &str = "/var/lib/nsscache/enabled.json";
const RECORD_VERSION: u32 = 1;

/// Heads each file that is ours.
pub const HEADING: &str =
    "# Written by `nsscachectl enable`, and removed by `nsscachectl disable`.\n";

/// What `enable` remembers. Its texts hold one character for each byte.
#[derive(Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// `None` if there was no file.
    pub nsswitch_before: Option<String>,
    pub nsswitch_after: String,
    pub sudo_groups: Vec<String>,
    pub command_user: String,
    pub created_files: Vec<String>,
    pub created_folders: Vec<PathBuf>,
}

impl Record {
    /// That of a machine to which nothing has been done.
    pub fn blank() -> Self {
        Self {
            version: RECORD_VERSION,
            nsswitch_before: Some(String::new()),
            nsswitch_after: String::new(),
            sudo_groups: Vec::new(),
            command_user: "nobody".into(),
            created_files: Vec::new(),
            created_folders: Vec::new(),
        }
    }

    pub fn read() -> Result<Self> {
        let Some(json) = read_settings(RECORD)? else { return Ok(Self::blank()) };
        let record = serde_json::from_slice(&to_bytes(&json)).unwrap_or_else(|error| {
            warn!("nsscachectl: {RECORD} is damaged, and ignored: {error}");
            Self::blank()
        });
        ensure!(record.version == RECORD_VERSION, "{RECORD} is from a later release");
        Ok(record)
    }

    /// Whether the drop-in at `path` is ours to write and remove, and not a file of the site's.
    pub fn owns(&self, path: &str) -> Result<bool> {
        Ok(self.created_files.iter().any(|file| file == path)
            || read_settings(path)?.is_none_or(|text| text.starts_with(HEADING)))
    }

    /// `nsswitch.conf` as it would be without us.
    pub fn nsswitch_without_us(&self) -> Result<Option<String>> {
        let before = self.nsswitch_before.as_deref();
        let reverted = |current: String| {
            nsswitch::reverted(&current, before.unwrap_or_default(), &self.nsswitch_after)
        };
        Ok(read_settings(nsswitch::PATH)?
            .map(reverted)
            .filter(|text| !text.is_empty() || before.is_some()))
    }
}

/// Tells the running daemons of changes that have been made. The files are right whatever they say.
pub fn announce(changes: &Changes) -> bool {
    let mut outcomes = Vec::new();
    if changes.touches(nsswitch::PATH) {
        outcomes.extend([Map::Passwd, Map::Group].map(nscd::flush));
    }
    if sshd_hook::is_touched_by(changes) && sshd::is_installed() {
        let said = |reloaded| {
            say!("{}", if reloaded { "reloaded sshd" } else { "found no running sshd to reload" })
        };
        outcomes.push(sshd::reload().map(said).context("sshd was not reloaded"));
    }
    let failures = outcomes.into_iter().filter_map(Result::err);
    failures.inspect(|failure| warn!("nsscachectl: {failure:#}")).count() == 0
}
