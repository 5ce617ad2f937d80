//! Copying `/etc/skel` into a home, and recognising such a copy.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt, symlink};
use std::path::Path;

use super::entry::Entry;

const SKELETON: &str = "/etc/skel";

/// Fills an empty folder that only root can write. The copies are root's.
pub fn copy_into(home: &Entry) -> io::Result<()> {
    skeleton()?.map_or(Ok(()), |skeleton| copy(&skeleton, home))
}

/// Whether all that `home` holds is an unchanged part of the skeleton, of root's or of `uid`'s.
pub fn is_all_in(home: &Entry, uid: u32) -> io::Result<bool> {
    match skeleton()? {
        Some(skeleton) => is_part_of(home, &skeleton, uid),
        None => Ok(home.names()?.is_empty()),
    }
}

fn skeleton() -> io::Result<Option<Entry>> {
    match Entry::folder(Path::new(SKELETON)) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some),
    }
}

fn copy(from: &Entry, to: &Entry) -> io::Result<()> {
    for name in from.names()? {
        let (original, path) = (from.child(&name)?, to.fd_path().join(&name));
        if original.metadata.is_dir() {
            DirBuilder::new().mode(0o700).create(&path)?;
            let folder = to.child(&name)?;
            copy(&original, &folder)?;
            folder.set_mode(original.mode())?;
        } else if original.metadata.is_symlink() {
            symlink(fs::read_link(from.fd_path().join(&name))?, &path)?;
        } else if original.metadata.is_file() {
            let mut file = File::options().write(true).create_new(true).mode(0o600).open(&path)?;
            io::copy(&mut File::open(original.fd_path())?, &mut file)?;
            file.set_permissions(PermissionsExt::from_mode(original.mode()))?;
        }
    }
    Ok(())
}

fn is_part_of(folder: &Entry, skeleton: &Entry, uid: u32) -> io::Result<bool> {
    for name in folder.names()? {
        let (found, Some(original)) = (folder.child(&name)?, skeleton.child_if_any(&name)?) else {
            return Ok(false);
        };
        let (kind, metadata) = (found.metadata.file_type(), &found.metadata);
        let is_same =
            if kind != original.metadata.file_type() || ![0, uid].contains(&metadata.uid()) {
                false
            } else if kind.is_dir() {
                is_part_of(&found, &original, uid)?
            } else if metadata.nlink() > 1 || metadata.len() != original.metadata.len() {
                false
            } else if kind.is_symlink() {
                fs::read_link(folder.fd_path().join(&name))?
                    == fs::read_link(skeleton.fd_path().join(&name))?
            } else {
                kind.is_file() && fs::read(found.fd_path())? == fs::read(original.fd_path())?
            };
        if !is_same {
            return Ok(false);
        }
    }
    Ok(true)
}
