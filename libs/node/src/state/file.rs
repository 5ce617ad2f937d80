//! The name, owner and mode of every state file. The names are part of the stored format.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nsscache_common::{Map, access, shown};
use nsscache_generation::feed::sha256;

use crate::fs::changes::Changes;
use crate::fs::{
    Draft, FileAccess, create_folder, folder_of, read_if_present, remove_stale_drafts, replace,
};

/// The version of each file that states one.
pub(super) const VERSION: u32 = 1;

const ENABLED: &str = "/var/lib/nsscache/enabled.json";
const MANIFEST_BACKUP: &str = "/etc/kubernetes/nsscache/.nsscache-manifest";

/// The key command, and `status` as a probe, do not run as root.
const PUBLIC: u32 = 0o644;
const PRIVATE: u32 = 0o600;

/// Which entry of the directory holds each name and id.
pub const LEDGER: FileName = FileName(".nsscache-ledger", PRIVATE);
/// The feed's manifest that was last accepted, so that no older one is.
pub const LAST_PULL: FileName = FileName(".nsscache-pull", PRIVATE);
/// Which of autofs's files we have written.
pub const AUTOMOUNT_FILES: FileName = FileName(".nsscache-automount-1", PUBLIC);
pub const OUTCOMES: FileName = FileName(access::OUTCOMES, PUBLIC);
pub const RUN_MARKER: FileName = FileName(".nsscache-running-1", PUBLIC);
pub const APPLIED_POLICY: FileName = FileName(".nsscache-policy", PUBLIC);
/// The items of that policy, which stand in for any that become faulty.
pub const APPLIED_ITEMS: FileName = FileName(".nsscache-items-1", PRIVATE);
pub const LOGIN_RULES: FileName = FileName(access::RULES, PUBLIC);
pub const DENY_LIST: FileName = FileName(access::DENIED, PUBLIC);
pub const REVOKED: FileName = FileName(access::REVOKED, PUBLIC);
pub const FEED_SERIAL: FileName = FileName(".nsscache-serial-1", PUBLIC);
pub const SHARED: FileName = FileName(access::SHARED, PUBLIC);
pub const GRANTED: FileName = FileName(access::GRANTED, PUBLIC);
/// Who has lately been shut out, and whose sessions wait for an operator.
pub const SESSIONS: FileName = FileName(".nsscache-sessions-1", PUBLIC);
/// What `nsscachectl slurm` has made, and what it has to put back.
pub const SLURM: FileName = FileName("slurm-1.json", PRIVATE);

/// The name and the mode of a state file that lies beside the maps.
pub struct FileName(&'static str, u32);

impl FileName {
    pub fn at(&self, folder: &Path) -> StateFile {
        StateFile { path: folder.join(self.0), access: FileAccess::of_caller(self.1) }
    }
}

pub struct StateFile {
    pub path: PathBuf,
    access: FileAccess,
}

impl StateFile {
    /// One of the lists that older installations have in place of a ledger.
    pub(crate) fn old_list(folder: &Path, name: &str) -> Self {
        Self::public(folder, &format!(".nsscache-{name}"))
    }

    /// A copy of what a source has sent, so that an unchanged file is not fetched again. It can
    /// hold password hashes.
    pub fn download(folder: &Path, name: &str) -> Self {
        let path = folder.join(format!(".nsscache-fetched-1-{name}"));
        Self { path, access: FileAccess::of_caller(0o600) }
    }

    /// What a publisher keeps of one destination. `kind` is `published` or `held`.
    pub(super) fn of_publisher(folder: &Path, kind: &str, destination: &str) -> Self {
        let path =
            folder.join(format!(".nsscache-{kind}-1-{}", &sha256(destination.as_bytes())[..16]));
        Self { path, access: FileAccess::of_caller(if kind == "held" { PUBLIC } else { PRIVATE }) }
    }

    pub(super) fn timestamp(folder: &Path, map: Map, kind: &str) -> Self {
        Self::public(folder, &format!("timestamp-{}-{kind}", map.name()))
    }

    /// Which lines of `/etc/subuid` or `/etc/subgid` are ours.
    pub(crate) fn subid_lines(map: Map) -> Self {
        Self::of_root(&format!("/etc/.nsscache-{}-1", map.name()), 0o644)
    }

    pub(crate) fn manifest_backup() -> Self {
        Self::of_root(MANIFEST_BACKUP, 0o600)
    }

    pub(crate) fn enabled() -> Self {
        Self::of_root(ENABLED, 0o644)
    }

    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        read_if_present(&self.path)
    }

    pub fn write(&self, content: &[u8]) -> Result<()> {
        self.draft(content)?.put_in_place()
    }

    /// For a file that is not worth an index on a full disk.
    pub fn write_if_room(&self, content: &[u8]) -> Result<()> {
        create_folder(folder_of(&self.path))?;
        remove_stale_drafts(&self.path);
        replace(&self.path, content, &self.access).with_context(|| shown(&self.path))
    }

    pub(crate) fn draft(&self, content: &[u8]) -> Result<Draft> {
        create_folder(folder_of(&self.path))?;
        Draft::write(&self.path, content, &self.access)
    }

    /// Adds the file's new content, or with `None` its removal, to changes that are made together.
    pub(crate) fn plan(self, changes: &mut Changes, content: Option<Vec<u8>>) -> Result<()> {
        changes.write(self.path, content, self.access)
    }

    pub(super) fn check_version(&self, version: u32) -> Result<()> {
        ensure!(version == VERSION, "{}: it is from a later release", shown(&self.path));
        Ok(())
    }

    fn public(folder: &Path, name: &str) -> Self {
        Self { path: folder.join(name), access: FileAccess::of_caller(PUBLIC) }
    }

    fn of_root(path: &str, mode: u32) -> Self {
        Self { path: path.into(), access: FileAccess::of_root(mode) }
    }
}

/// Whether the file only remembers what was done, so that its lines mean nothing to an operator.
pub fn is_state_file(path: &str) -> bool {
    [ENABLED, MANIFEST_BACKUP].contains(&path)
        || Path::new(path).ends_with(APPLIED_POLICY.0)
        || Path::new(path).ends_with(APPLIED_ITEMS.0)
        || Path::new(path).ends_with(SHARED.0)
        || Path::new(path).ends_with(SESSIONS.0)
        || path.starts_with("/etc/.nsscache-sub")
}
