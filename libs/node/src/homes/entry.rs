//! A file held by descriptor, so that what was examined is what is changed, whoever renames what.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags, RenameFlags, renameat2};
use nix::libc::{O_DIRECTORY, O_NOFOLLOW, O_PATH};
use nix::unistd::fchownat;
use nsscache_common::record::Passwd;

pub struct Entry {
    file: File,
    /// The metadata from the time of opening. A symlink is not followed.
    pub metadata: Metadata,
    /// The path is only for messages.
    pub path: PathBuf,
}

impl Entry {
    /// Opens a folder that the operator named, which may therefore be behind symlinks.
    pub fn folder(path: &Path) -> io::Result<Self> {
        Self::open(path, O_DIRECTORY, path.into())
    }

    pub fn child(&self, name: &OsStr) -> io::Result<Self> {
        Self::open(&self.fd_path().join(name), O_NOFOLLOW, self.path.join(name))
    }

    pub fn child_if_any(&self, name: &OsStr) -> io::Result<Option<Self>> {
        match self.child(name) {
            Err(error) if error.kind() == ErrorKind::NotFound && self.fd_path().exists() => {
                Ok(None)
            }
            opened => opened.map(Some),
        }
    }

    /// A path that leads to this very file.
    pub fn fd_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    pub fn names(&self) -> io::Result<Vec<OsString>> {
        fs::read_dir(self.fd_path())?.map(|entry| Ok(entry?.file_name())).collect()
    }

    /// Makes a folder of mode 0755 in this one, unless another run just has.
    pub fn make_folder(&self, name: &OsStr) -> io::Result<Self> {
        match fs::create_dir(self.fd_path().join(name)) {
            Ok(()) => self.child(name)?.set_mode(0o755)?,
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        self.child(name)
    }

    pub fn rename_without_replacing(&self, from: &Path, name: &OsStr) -> io::Result<()> {
        match renameat2(AT_FDCWD, from, &self.file, name, RenameFlags::RENAME_NOREPLACE) {
            // NFS takes no flags. A plain rename replaces at most an empty folder.
            Err(Errno::EINVAL) => fs::rename(from, self.fd_path().join(name)),
            renamed => Ok(renamed?),
        }
    }

    /// This is also true of a bind mount from the same filesystem.
    pub fn is_mounted_in(&self, folder: &Self) -> bool {
        let mount_id = |entry: &Self| {
            let info =
                fs::read_to_string(format!("/proc/self/fdinfo/{}", entry.file.as_raw_fd())).ok()?;
            info.lines().find(|line| line.starts_with("mnt_id:")).map(String::from)
        };
        mount_id(self) != mount_id(folder)
    }

    pub fn set_mode(&self, mode: u32) -> io::Result<()> {
        fs::set_permissions(self.fd_path(), Permissions::from_mode(mode))
    }

    pub fn give_to(&self, user: &Passwd<'_>) -> io::Result<()> {
        let (uid, gid) = (Some(user.uid.into()), Some(user.gid.into()));
        Ok(fchownat(&self.file, "", uid, gid, AtFlags::AT_EMPTY_PATH)?)
    }

    pub fn mode(&self) -> u32 {
        self.metadata.mode() & 0o777
    }

    fn open(by: &Path, flags: i32, path: PathBuf) -> io::Result<Self> {
        let file = File::options().read(true).custom_flags(O_PATH | flags).open(by)?;
        Ok(Self { metadata: file.metadata()?, file, path })
    }
}
