//! Who owns a file and who may read it.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{getegid, geteuid};
use xattr::FileExt;

pub const ACL: &str = "system.posix_acl_access";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FileAccess {
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
    acl: Option<Vec<u8>>,
}

impl FileAccess {
    pub fn of(file: impl AsFd) -> io::Result<Self> {
        let file = File::from(file.as_fd().try_clone_to_owned()?);
        let metadata = file.metadata()?;
        let (uid, gid, mode) = (metadata.uid(), metadata.gid(), metadata.mode() & 0o7777);
        Ok(Self { uid, gid, mode, acl: read_acl(&file)? })
    }

    pub fn at(path: impl AsRef<Path>) -> io::Result<Self> {
        Self::of(File::open(path)?)
    }

    pub fn of_caller(mode: u32) -> Self {
        Self { uid: geteuid().as_raw(), gid: getegid().as_raw(), mode, acl: None }
    }

    pub fn of_root(mode: u32) -> Self {
        Self { uid: 0, gid: 0, mode, acl: None }
    }

    /// Whether the file at `path` has exactly this access.
    pub fn is_on(&self, path: &Path) -> bool {
        Self::at(path).is_ok_and(|found| found == *self)
    }

    /// The access for a read-only copy in `folder` of the file at `path`, which has this access.
    pub fn for_copy(&self, path: &Path, folder: &Path) -> io::Result<Self> {
        // A closed folder above the file may be all that keeps others out, and so may an ACL,
        // under which the group's bits mean something else.
        let (path, folder) = (fs::canonicalize(path)?, fs::canonicalize(folder)?);
        let mut is_guarded = self.acl.is_some();
        for above in path.ancestors().skip(1).take_while(|above| !folder.starts_with(above)) {
            is_guarded |= fs::metadata(above)?.mode() & 0o011 != 0o011;
        }
        let mode = self.mode & if is_guarded { 0o400 } else { 0o444 };
        Ok(Self { mode, acl: None, ..*self })
    }

    pub fn apply_to(&self, file: &File) -> io::Result<()> {
        let present = Self::of(file)?;
        if (present.uid, present.gid) != (self.uid, self.gid) {
            fchown(file, Some(self.uid), Some(self.gid))?;
        }
        match (&self.acl, present.acl) {
            (Some(acl), _) => file.set_xattr(ACL, acl)?,
            // Inherited from the folder, it would let in readers that the mode does not.
            (None, Some(_)) => file.remove_xattr(ACL)?,
            (None, None) => {}
        }
        file.set_permissions(Permissions::from_mode(self.mode))
    }
}

fn read_acl(file: &File) -> io::Result<Option<Vec<u8>>> {
    match file.get_xattr(ACL) {
        Err(error) if error.raw_os_error() == Some(Errno::EOPNOTSUPP as i32) => Ok(None),
        other => other,
    }
}
