//! Installing the generation whose parts a kubelet has projected into a folder.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use nsscache_common::{Map, Place, Stamp, limited, shown};
use nsscache_generation::parts::{self, SECRET_BYTES};
use nsscache_generation::{Texts, write_order};

use super::installer::{Installer, TextFile};
use crate::Notes;
use crate::fs::{create_folder, exists_and_is_trusted, read_trusted, secure_folder};

pub struct Parts<'a> {
    pub from: &'a Path,
    /// The folder that gets the maps.
    pub folder: &'a Path,
    pub dry_run: bool,
}

/// The state of the maps' folder. A kubelet that sets a volume up again may open its modes.
#[derive(PartialEq)]
pub(super) struct FolderState {
    owner_and_mode: Option<(u32, u32)>,
    texts: [Option<Stamp>; Map::ALL.len()],
}

impl Parts<'_> {
    /// The result stays the same for as long as the parts do.
    pub(super) fn stamps(&self) -> Vec<Stamp> {
        (0..parts::MAX_PARTS).map_while(|part| Stamp::of_path(&self.path_of(part)).ok()).collect()
    }

    pub(super) fn folder_state(&self) -> FolderState {
        FolderState {
            owner_and_mode: fs::metadata(self.folder).ok().map(|found| (found.uid(), found.mode())),
            texts: Map::ALL.map(|map| Stamp::at(Place::text(self.folder, map)).ok()),
        }
    }

    /// The indexes and nscd are left to the caller.
    pub(super) fn install(&self, notes: &dyn Notes) -> Result<()> {
        if !self.dry_run {
            self.prepare_folder()?;
        }
        let (generation, new) = parts::unpack(|part| self.read(part))
            .with_context(|| format!("{}: no whole generation", shown(self.from)))?;
        if self.dry_run {
            notes.tell(&format!("{}: generation {} is whole", shown(self.from), generation.name()));
            return Ok(());
        }
        let files = write_order().map(|map| TextFile::in_folder(self.folder, map));
        // Whatever is there and cannot be read is replaced.
        let old_text = |file: &TextFile| Some((file.map, read_trusted(&file.path).ok()??.into()));
        let old: Texts =
            files.iter().filter(|file| new.contains_key(&file.map)).filter_map(old_text).collect();
        let changed = Installer::prepare(&files, &old, &new)?.commit()?;
        let action = if changed.is_empty() { "up to date" } else { "installed" };
        notes.tell(&format!("{}: generation {} {action}", shown(self.folder), generation.name()));
        Ok(())
    }

    fn path_of(&self, part: usize) -> PathBuf {
        self.from.join(parts::key(part))
    }

    fn read(&self, part: usize) -> Result<Option<Vec<u8>>> {
        let path = self.path_of(part);
        let read = || limited::read_file(&path, SECRET_BYTES as u64).with_context(|| shown(&path));
        exists_and_is_trusted(&path)?.then(read).transpose()
    }

    fn prepare_folder(&self) -> Result<()> {
        create_folder(self.folder)?;
        ensure!(
            fs::canonicalize(self.from).ok() != Some(fs::canonicalize(self.folder)?),
            "{}: --from and --dir must differ, since the parts hold the shadow map",
            shown(self.folder)
        );
        secure_folder(self.folder)
    }
}
