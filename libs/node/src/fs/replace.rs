//! Replacing a file so that a crash or a full disk leaves the old one whole.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result};
use nix::libc::{O_NOFOLLOW, O_NONBLOCK};
use nsscache_common::shown;
use tempfile::NamedTempFile;

use super::access::FileAccess;

pub fn replace(path: &Path, content: &[u8], access: &FileAccess) -> Result<()> {
    Draft::write(path, content, access)?.put_in_place()
}

/// A new version of a file, whole on the disk beside it. Dropping it removes it.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

impl Draft {
    pub fn write(path: &Path, content: &[u8], access: &FileAccess) -> Result<Self> {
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

    /// Gives the file, which stays locked for as long as it is open.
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
    // Litter that cannot be listed or removed harms no answer, and the next write reports the folder.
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

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| shown(path)),
    }
}

/// Says whether it was there.
pub fn remove_if_present(path: &Path) -> Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).with_context(|| shown(path)),
    }
}

/// Creates what is missing of `folder`, open to every process whatever the operator's umask.
pub fn create_folder(folder: &Path) -> Result<()> {
    if !folder.is_dir() {
        create_folder(folder_of(folder))?;
        match fs::create_dir(folder) {
            Ok(()) => fs::set_permissions(folder, Permissions::from_mode(0o755))?,
            // Another run has made it meanwhile.
            Err(_) if folder.is_dir() => {}
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// An empty, locked file beside `path` that only its owner can read.
fn new_draft(path: &Path) -> Result<NamedTempFile> {
    loop {
        let draft =
            tempfile::Builder::new().prefix(&draft_prefix(path)).tempfile_in(folder_of(path))?;
        draft.as_file().lock()?;
        // Another run may have taken it for litter before it was locked.
        if draft.as_file().metadata()?.nlink() > 0 {
            return Ok(draft);
        }
    }
}

fn draft_prefix(path: &Path) -> OsString {
    [".".as_ref(), path.file_name().unwrap_or_default(), ".tmp-".as_ref()].into_iter().collect()
}
