//! Examining, reading and removing files that may be missing, and creating folders.

use std::fs::{self, Permissions};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown};
use std::path::Path;

use anyhow::{Context, Result};
use nix::libc::{O_NOCTTY, O_NOFOLLOW, O_NONBLOCK};
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::unistd::{AccessFlags, access, geteuid};
use nsscache_common::{Error, Stamp, shown};

const FOLDER_MODE: u32 = 0o755;

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| shown(path)),
    }
}

/// Fails for a file that others could have written, and for a FIFO, whose opening would hang.
pub fn exists_and_is_trusted(path: &Path) -> Result<bool> {
    match Stamp::of_path(path).and_then(|stamp| stamp.check_trust()) {
        Err(Error::Missing) => Ok(false),
        checked => checked.map(|()| true).with_context(|| shown(path)),
    }
}

pub fn read_trusted(path: &Path) -> Result<Option<Vec<u8>>> {
    exists_and_is_trusted(path)?.then(|| fs::read(path).with_context(|| shown(path))).transpose()
}

/// Says whether the file was there.
pub fn remove_if_present(path: &Path) -> Result<bool> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        removed => removed.map(|()| true).with_context(|| shown(path)),
    }
}

/// Creates what is missing of `folder`, open to every process whatever the operator's umask.
pub fn create_folder(folder: &Path) -> Result<()> {
    let missing = folder.ancestors().take_while(|it| !it.as_os_str().is_empty() && !it.is_dir());
    let create = |path: &Path| match fs::create_dir(path) {
        Ok(()) => fs::set_permissions(path, Permissions::from_mode(FOLDER_MODE)),
        // Another run has made it meanwhile.
        Err(_) if path.is_dir() => Ok(()),
        failed => failed,
    };
    Vec::from_iter(missing).into_iter().rev().try_for_each(create).with_context(|| shown(folder))
}

/// Lets only the owner write to `folder`. An emptyDir starts open to everyone, who could then
/// replace a map.
pub fn secure_folder(folder: &Path) -> Result<()> {
    let secure = || -> Result<()> {
        let found = fs::metadata(folder)?;
        if geteuid().is_root() && found.uid() != 0 {
            chown(folder, Some(0), None).context("giving it to root")?;
        }
        if found.mode() & 0o7777 != FOLDER_MODE {
            fs::set_permissions(folder, Permissions::from_mode(FOLDER_MODE))
                .context("setting its mode to 0755, which takes its owner or root")?;
        }
        Ok(())
    };
    secure().with_context(|| shown(folder))
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

pub fn is_replaceable(path: &Path) -> bool {
    access(folder_of(path), AccessFlags::W_OK).is_ok()
}

/// Whether `path` is on a read-only volume, such as a Secret's or a container's root.
pub fn is_read_only(path: &Path) -> bool {
    let volume = statvfs(path).or_else(|_| statvfs(folder_of(path)));
    volume.is_ok_and(|volume| volume.flags().contains(FsFlags::ST_RDONLY))
}

/// The start of a file in a place that others may control, and its owner. Nothing else is read: a pipe
/// or a device could keep us waiting.
pub fn read_plain(path: &Path, limit: u64) -> Option<(Vec<u8>, u32)> {
    let file = fs::File::options()
        .read(true)
        .custom_flags(O_NONBLOCK | O_NOFOLLOW | O_NOCTTY)
        .open(path)
        .ok()?;
    let (found, mut text) = (file.metadata().ok().filter(fs::Metadata::is_file)?, Vec::new());
    file.take(limit).read_to_end(&mut text).ok().map(|_| (text, found.uid()))
}
