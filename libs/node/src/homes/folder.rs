//! Giving one user her home. Its path comes from the directory, and this runs as root, so each
//! step assumes that the path was chosen to get at something else.

use std::ffi::OsStr;
use std::io::ErrorKind::{AlreadyExists, DirectoryNotEmpty};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path};

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::record::Passwd;
use nsscache_common::{count, shown};

use super::entry::Entry;
use super::skeleton;
use crate::fs::ACL;

const HOME_MODE: u32 = 0o700;

pub enum Outcome {
    AlreadyHers,
    Created,
    HandedOver,
}

pub struct Home<'a> {
    user: &'a Passwd<'a>,
    base: &'a Path,
    /// The folders between the base and the home.
    parents: Vec<&'a OsStr>,
    name: &'a OsStr,
}

impl<'a> Home<'a> {
    /// Returns `None` unless the user's home is strictly below `base`.
    pub fn new(user: &'a Passwd<'a>, base: &'a Path) -> Option<Self> {
        let below = Path::new(OsStr::from_bytes(user.home)).strip_prefix(base).ok()?;
        let plain = |part| if let Component::Normal(name) = part { Some(name) } else { None };
        let mut parents: Vec<_> = below.components().map(plain).collect::<Option<_>>()?;
        Some(Self { user, base, name: parents.pop()?, parents })
    }

    pub fn provide(
        &self,
        is_shared: impl Fn() -> Result<bool>,
        recursive: bool,
        dry_run: bool,
    ) -> Result<Outcome> {
        let (parent, missing) = self.deepest_parent()?;
        let existing = if missing.is_empty() { parent.child_if_any(self.name)? } else { None };
        if let Some(home) = &existing {
            ensure!(home.metadata.is_dir(), "it is a symlink or a file, not a folder");
            if home.metadata.uid() == self.user.uid {
                return Ok(Outcome::AlreadyHers);
            }
        }
        ensure!(!is_shared()?, "it is shared with another user's home");
        let make_parent = |parent: Entry, name: &&OsStr| check_parent(parent.make_folder(name)?);
        match existing {
            Some(home) => self.take_over(&home, recursive, dry_run).map(|()| Outcome::HandedOver),
            None if dry_run => Ok(Outcome::Created),
            None => self.create(&missing.iter().try_fold(parent, make_parent)?),
        }
    }

    /// The deepest folder on the way to the home that exists, and the names of those that do not.
    fn deepest_parent(&self) -> Result<(Entry, &[&OsStr])> {
        let mut parent = check_parent(Entry::folder(self.base).with_context(|| shown(self.base))?)?;
        for (depth, name) in self.parents.iter().enumerate() {
            match parent.child_if_any(name)? {
                Some(next) => parent = check_parent(next)?,
                None => return Ok((parent, &self.parents[depth..])),
            }
        }
        Ok((parent, &[]))
    }

    /// The home is filled under another name, so no login on any node sees half of it.
    fn create(&self, parent: &Entry) -> Result<Outcome> {
        let draft =
            tempfile::Builder::new().prefix(".nsscache-home-").tempdir_in(parent.fd_path())?;
        let home = parent.child(draft.path().file_name().unwrap_or_default())?;
        ensure!(
            home.metadata.uid() == 0,
            "this filesystem does not let root own files; run this on its server"
        );
        home.set_mode(HOME_MODE)?;
        skeleton::copy_into(&home)?;
        self.hand_over_content(&home, false, &mut Vec::new())?;
        match parent.rename_without_replacing(draft.path(), self.name) {
            // A login elsewhere was quicker.
            Err(error) if matches!(error.kind(), AlreadyExists | DirectoryNotEmpty) => {
                return Ok(Outcome::AlreadyHers);
            }
            renamed => renamed?,
        }
        let _ = draft.keep();
        home.give_to(self.user)?;
        Ok(Outcome::Created)
    }

    fn take_over(&self, home: &Entry, recursive: bool, dry_run: bool) -> Result<()> {
        let (owner, mode) = (home.metadata.uid(), home.metadata.mode());
        ensure!(owner == 0, "it is owned by uid {owner}");
        ensure!(
            self.name.as_bytes() == self.user.name,
            "it is root's, and not named after the user"
        );
        ensure!(!is_shared_folder(home), "it is shared, by its group, an ACL or the sticky bit");
        let is_skeleton = || skeleton::is_all_in(home, self.user.uid);
        let was_skeleton = is_skeleton()?;
        ensure!(
            recursive || was_skeleton,
            "it holds more than the skeleton; --recursive would take it over"
        );
        if dry_run {
            return Ok(());
        }
        // Nobody may add to it from here on, and sshd refuses a home that others can write.
        let close = || home.set_mode(mode & 0o755 | 0o700);
        let was_open = mode & 0o002 != 0;
        if was_skeleton || !was_open {
            close()?;
        }
        if home.names()?.is_empty() {
            skeleton::copy_into(home)?;
        }
        // Copies of the skeleton are no secret, whoever has put them there.
        let mut skipped = Vec::new();
        self.hand_over_content(home, was_open && !(was_skeleton && is_skeleton()?), &mut skipped)?;
        // A run that is cut short can be repeated: the home is still root's, and still open if it was.
        home.give_to(self.user)?;
        close()?;
        if let Some(first) = skipped.first() {
            bail!("handed over, but for {}, such as {first}", count(skipped.len(), "file"));
        }
        Ok(())
    }

    /// Adds to `skipped` what has to stay as it is, and why.
    fn hand_over_content(
        &self,
        folder: &Entry,
        is_open: bool,
        skipped: &mut Vec<String>,
    ) -> Result<()> {
        for name in folder.names()? {
            let entry = folder.child(&name)?;
            let owner = entry.metadata.uid();
            if let Some(reason) = self.reason_to_skip(&entry, folder, is_open) {
                skipped.push(format!("{}, which {reason}", shown(&entry.path)));
                continue;
            }
            if entry.metadata.is_dir() {
                self.hand_over_content(&entry, owner != 0 || entry.mode() & 0o002 != 0, skipped)?;
            }
            if owner == 0 {
                entry.give_to(self.user)?;
            }
        }
        Ok(())
    }

    fn reason_to_skip(&self, entry: &Entry, folder: &Entry, is_open: bool) -> Option<&'static str> {
        let kind = entry.metadata.file_type();
        Some(match entry.metadata.uid() {
            owner if owner != 0 && owner != self.user.uid => "is another user's",
            _ if entry.is_mounted_in(folder) => "is a mount",
            0 if !kind.is_dir() && entry.metadata.nlink() > 1 => "has other hard links",
            0 if !kind.is_dir() && !kind.is_file() && !kind.is_symlink() => {
                "is a device, socket or FIFO"
            }
            // Anyone who can write here could have linked or moved it in.
            0 if is_open => "is root's in a folder that others can write",
            0 if is_shared_folder(entry) => "is shared",
            _ => return None,
        })
    }
}

/// Whether a folder is set up for several people: by its group, an ACL or the sticky bit.
fn is_shared_folder(entry: &Entry) -> bool {
    let mode = entry.metadata.mode();
    let group_is_favoured = entry.metadata.gid() != 0 && (mode >> 3) & !(mode & 0o5) & 0o7 != 0;
    let has_acl = || xattr::get_deref(entry.fd_path(), ACL).is_ok_and(|acl| acl.is_some());
    entry.metadata.is_dir() && (group_is_favoured || mode & 0o1000 != 0 || has_acl())
}

/// Only root may be able to replace what is in a parent.
fn check_parent(parent: Entry) -> Result<Entry> {
    let (metadata, path) = (&parent.metadata, shown(&parent.path));
    ensure!(metadata.is_dir(), "{path} is a symlink or a file, not a folder");
    ensure!(metadata.uid() == 0, "{path} is not owned by root");
    let others_write =
        metadata.mode() & 0o002 != 0 || (metadata.mode() & 0o020 != 0 && metadata.gid() != 0);
    ensure!(
        !others_write || metadata.mode() & 0o1000 != 0,
        "{path} is writable by others, and not sticky"
    );
    Ok(parent)
}
