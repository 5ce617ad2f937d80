//! Replacing a file so that a crash or a full disk leaves the old one whole.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nsscache_common::shown;
use nsscache_generation::is_full;
use tempfile::NamedTempFile;

use super::access::FileAccess;
use super::paths::folder_of;
use super::space::Spare;

/// Unlike [`Draft::write`], this does not list the folder or make room, and its errors do not name the file.
pub fn replace(path: &Path, content: &[u8], access: &FileAccess) -> Result<()> {
    Draft::new(path, content, access)?.put_in_place()
}

/// A new version of a file, whole on the disk beside it. Dropping it removes it.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    /// Also removes the drafts of `path` that dead processes have left, and on a full disk whatever
    /// can be spared.
    pub fn write(path: &Path, content: &[u8], access: &FileAccess) -> Result<Self> {
        remove_stale_drafts(path);
        let mut draft = Self::new(path, content, access);
        for spare in Spare::ALL {
            if draft.as_ref().is_err_and(is_full) {
                // sudo's copy lies in a folder beside the maps.
                spare.give_up(&[folder_of(path), folder_of(folder_of(path))]);
                draft = Self::new(path, content, access);
            }
        }
        draft.with_context(|| shown(path))
    }

    fn new(path: &Path, content: &[u8], access: &FileAccess) -> Result<Self> {
        let mut file = new_draft(path)?;
        file.as_file_mut().write_all(content)?;
        access.apply_to(file.as_file()).with_context(|| {
            format!("setting owner {}:{} and mode {:04o}", access.uid, access.gid, access.mode)
        })?;
        file.as_file().sync_all()?;
        Ok(Self { file, path: path.into() })
    }

    pub fn put_in_place(self) -> Result<()> {
        self.rename().map(drop)
    }

    /// Returns the file, which stays locked for as long as it is open.
    pub fn put_in_place_as_of(self, mtime: SystemTime) -> Result<File> {
        self.file.as_file().set_modified(mtime)?;
        self.rename()
    }

    fn rename(self) -> Result<File> {
        let renamed = self.file.persist(&self.path).map_err(|failure| failure.error);
        let file =
            renamed.with_context(|| format!("renaming the draft of {}", shown(&self.path)))?;
        let folder = folder_of(&self.path);
        File::open(folder)
            .and_then(|it| it.sync_all())
            .with_context(|| format!("syncing the folder {}", shown(folder)))?;
        Ok(file)
    }
}

/// Removes the drafts of `path` that dead processes have left. A live writer holds a lock on its own.
pub fn remove_stale_drafts(path: &Path) {
    let prefix = draft_prefix(path);
    // A draft that cannot be removed changes no answer, and the next write reports a bad folder.
    for entry in fs::read_dir(folder_of(path)).into_iter().flatten().flatten() {
        if entry.file_name().as_bytes().starts_with(prefix.as_bytes())
            && let Ok(draft) =
                File::options().read(true).custom_flags(O_NOFOLLOW | O_NONBLOCK).open(entry.path())
            && draft.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// An empty, locked file beside `path` that only its owner can read.
fn new_draft(path: &Path) -> Result<NamedTempFile> {
    loop {
        let draft =
            tempfile::Builder::new().prefix(&draft_prefix(path)).tempfile_in(folder_of(path))?;
        draft.as_file().lock()?;
        // Another run may have taken it for a stale draft before it was locked.
        if draft.as_file().metadata()?.nlink() > 0 {
            return Ok(draft);
        }
    }
}

fn draft_prefix(path: &Path) -> OsString {
    [".".as_ref(), path.file_name().unwrap_or_default(), ".tmp-".as_ref()].into_iter().collect()
}
