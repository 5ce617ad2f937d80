//! Turning the parts in one folder into the maps in another.

use std::fs::{self, File, Permissions};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nix::unistd::geteuid;
use nsscache_common::{Error, Map, Place, Stamp, shown};
use nsscache_generation::parts::{self, SECRET_BYTES};
use nsscache_generation::{Texts, write_order};

use super::generation::{self, Spot};
use crate::Notes;
use crate::fs::FileAccess;
use crate::fs::{create_folder, remove_if_present};

const FOLDER_MODE: u32 = 0o755;

pub struct PartsInstaller<'a> {
    pub from: &'a Path,
    pub folder: &'a Path,
    pub dry_run: bool,
}

/// The state of the maps' folder. A kubelet that sets a volume up again may open its modes.
#[derive(PartialEq)]
pub struct Installed {
    owner_and_mode: Option<(u32, u32)>,
    texts: [Option<Stamp>; Map::ALL.len()],
}

impl PartsInstaller<'_> {
    /// Stays the same for as long as the parts do.
    pub fn stamps_of_parts(&self) -> Vec<Stamp> {
        let stamp = |part| Stamp::at(Place::file(&self.part(part))).ok();
        (0..parts::MAX_PARTS).map_while(stamp).collect()
    }

    pub fn installed(&self) -> Installed {
        Installed {
            owner_and_mode: fs::metadata(self.folder).ok().map(|found| (found.uid(), found.mode())),
            texts: Map::ALL.map(|map| Stamp::at(Place::text(self.folder, map)).ok()),
        }
    }

    /// The indexes are left to the caller.
    pub fn install(&self, notes: &dyn Notes) -> Result<()> {
        if !self.dry_run {
            self.prepare_folder().with_context(|| shown(self.folder))?;
        }
        let (generation, new) =
            parts::unpack(|part| read_trusted(&self.part(part), SECRET_BYTES + 1))
                .with_context(|| format!("{}: no whole generation", shown(self.from)))?;
        if self.dry_run {
            notes.tell(&format!("{}: generation {} is whole", shown(self.from), generation.name()));
            return Ok(());
        }

        let spots = write_order().map(|map| spot_in(self.folder, map));
        let (kept, dropped): (Vec<_>, Vec<_>) =
            spots.into_iter().partition(|to| new.contains_key(&to.map));
        // Whatever is there and cannot be read is replaced.
        let old_text = |to: &Spot| Some((to.map, read_trusted(&to.path, usize::MAX).ok()??));
        let old: Texts = kept.iter().filter_map(old_text).collect();
        let drafts = generation::write(&kept, &old, &new)?;
        let mut is_changed = !drafts.is_empty();
        for Spot { map, .. } in dropped.iter().rev() {
            is_changed |= remove_map(self.folder, *map)?;
        }
        drafts.into_iter().try_for_each(|(_, draft)| draft.put_in_place())?;
        let action = if is_changed { "installed" } else { "up to date" };
        notes.tell(&format!("{}: generation {} {action}", shown(self.folder), generation.name()));
        Ok(())
    }

    fn part(&self, part: usize) -> PathBuf {
        self.from.join(parts::key(part))
    }

    fn prepare_folder(&self) -> Result<()> {
        create_folder(self.folder)?;
        ensure!(
            fs::canonicalize(self.from).ok() != Some(fs::canonicalize(self.folder)?),
            "--from and --dir must differ, since the parts hold the shadow map"
        );
        close_folder(self.folder)
    }
}

/// An emptyDir starts open to everyone, who could then replace a map.
pub(super) fn close_folder(folder: &Path) -> Result<()> {
    let found = fs::metadata(folder)?;
    if geteuid().is_root() && found.uid() != 0 {
        chown(folder, Some(0), None).context("giving it to root")?;
    }
    if found.mode() & 0o7777 != FOLDER_MODE {
        fs::set_permissions(folder, Permissions::from_mode(FOLDER_MODE))
            .context("setting its mode to 0755, which takes its owner or root")?;
    }
    Ok(())
}

/// No group may read shadow: in a pod, its gid can mean another group in each container.
pub(super) fn spot_in(folder: &Path, map: Map) -> Spot {
    let access = FileAccess::of_caller(if map.is_secret() { 0o600 } else { 0o644 });
    Spot { map, path: Place::text(folder, map).to_path_buf(), access }
}

/// With its index, which holds all of it. Says whether it was there.
pub(super) fn remove_map(folder: &Path, map: Map) -> Result<bool> {
    let was_there = remove_if_present(&Place::text(folder, map).to_path_buf())?;
    remove_if_present(&Place::text(folder, map).index().to_path_buf()).map(|_| was_there)
}

pub(crate) fn read_trusted(path: &Path, limit: usize) -> Result<Option<Vec<u8>>> {
    // Opening a FIFO would hang.
    match Stamp::at(Place::file(path)) {
        Err(Error::Missing) => return Ok(None),
        stamp => stamp.and_then(|stamp| stamp.check_trust()).with_context(|| shown(path))?,
    }
    let read = |file: File| {
        let mut bytes = Vec::with_capacity(limit.min(file.metadata()?.len() as usize));
        file.take(limit as u64).read_to_end(&mut bytes).map(|_| Some(bytes))
    };
    File::open(path).and_then(read).with_context(|| shown(path))
}
