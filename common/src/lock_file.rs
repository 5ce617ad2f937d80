//! Opening a lock file that nobody else can have open. Whoever can open one can lock it, and so hold
//! up a revocation.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use nix::fcntl::OFlag;

/// Takes the file as it is.
pub fn open(path: &Path) -> io::Result<File> {
    File::options()
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(OFlag::O_NOFOLLOW.bits())
        .open(path)
}

/// Replaces a file that others may open, since closing it to them would not take it from one who has.
pub fn open_private(path: &Path) -> io::Result<File> {
    let file = open(path)?;
    if file.metadata()?.mode() & 0o077 == 0 { Ok(file) } else { replace(path, &file) }
}

/// Gives the file that is at `path` once `old` is not.
pub fn replace(path: &Path, old: &File) -> io::Result<File> {
    let old = old.metadata()?;
    // Another run may have replaced it already.
    if fs::symlink_metadata(path).is_ok_and(|it| (it.dev(), it.ino()) == (old.dev(), old.ino())) {
        fs::remove_file(path)?;
    }
    open(path)
}
