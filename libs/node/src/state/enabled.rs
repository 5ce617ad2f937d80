//! What `enable` remembers, so that `disable` takes back that and no more.

use std::ops::Not;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nsscache_common::shown;
use serde::{Deserialize, Serialize};

use super::file::{StateFile, VERSION};
use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::read_if_present;
use crate::system::{nsswitch, vendor};

/// The first line of each file that `enable` writes.
pub const HEADING: &[u8] =
    b"# Written by `nsscachectl enable`, and removed by `nsscachectl disable`.\n";

/// JSON has no bytes, so the format stores each as the character of the same number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Bytes(pub Vec<u8>);

impl From<Bytes> for String {
    fn from(Bytes(bytes): Bytes) -> Self {
        bytes.into_iter().map(char::from).collect()
    }
}

impl TryFrom<String> for Bytes {
    type Error = std::char::TryFromCharError;

    fn try_from(stored: String) -> Result<Self, Self::Error> {
        stored.chars().map(u8::try_from).collect::<Result<_, _>>().map(Self)
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Enabled {
    version: u32,
    /// It is `None` if there was no file.
    pub nsswitch_before: Option<Bytes>,
    pub nsswitch_after: Bytes,
    pub sudo_groups: Vec<Bytes>,
    pub command_user: String,
    /// Whether `--force` has overridden another key command.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub overrides_command: Option<bool>,
    /// The file of an sshd that was started with `-f`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sshd_config: Option<String>,
    /// What its command line sets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sshd_options: Vec<Bytes>,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub passwords: bool,
    #[serde(default, skip_serializing_if = "Not::not")]
    pub without_sss: bool,
    pub created_files: Vec<String>,
    pub created_folders: Vec<PathBuf>,
}

impl Enabled {
    /// The state of a machine to which nothing has been done.
    fn blank() -> Self {
        let (nsswitch_before, command_user) = (Some(Bytes::default()), "nobody".into());
        Self { version: VERSION, nsswitch_before, command_user, ..Self::default() }
    }

    pub fn read(notes: &dyn Notes) -> Result<Self> {
        let file = StateFile::enabled();
        let Some(json) = file.read()? else { return Ok(Self::blank()) };
        let enabled = serde_json::from_slice(&json).unwrap_or_else(|error| {
            notes.complain(&format!("{} is damaged, and ignored: {error}", shown(&file.path)));
            Self::blank()
        });
        file.check_version(enabled.version).map(|()| enabled)
    }

    pub fn plan_writing(&self, changes: &mut Changes) -> Result<()> {
        let json = serde_json::to_string_pretty(self)? + "\n";
        StateFile::enabled().plan(changes, Some(json.into()))
    }

    /// Whether the drop-in at `path` is ours to write and remove, and not a file of the site's.
    pub fn owns(&self, path: &str) -> Result<bool> {
        Ok(self.created_files.iter().any(|file| file == path)
            || read_if_present(Path::new(path))?.is_none_or(|text| text.starts_with(HEADING)))
    }

    /// Plans the removal of those of `paths` that are ours.
    pub fn plan_removing(&self, changes: &mut Changes, paths: &[&str]) -> Result<()> {
        paths
            .iter()
            .try_for_each(|path| if self.owns(path)? { changes.remove(path) } else { Ok(()) })
    }

    /// Returns `nsswitch.conf` as it would be without us.
    pub fn nsswitch_without_us(&self) -> Result<Option<Vec<u8>>> {
        let before = self.nsswitch_before.as_ref().map(|Bytes(before)| before.as_slice());
        // A file that we have made began as the distribution's, or as nothing.
        let base = vendor::read(nsswitch::PATH)?.unwrap_or_default();
        let reverted = |current: Vec<u8>| {
            nsswitch::reverted(&current, before.unwrap_or(&base), &self.nsswitch_after.0)
        };
        Ok(read_if_present(Path::new(nsswitch::PATH))?
            .map(reverted)
            .filter(|text| *text != base || before.is_some()))
    }
}
