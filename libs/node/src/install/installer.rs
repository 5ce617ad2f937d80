//! Replacing one set of texts by another. Every new file is whole on the disk before the first is
//! renamed, so a failed write changes nothing.

use std::cmp::Reverse;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::unistd::geteuid;
use nsscache_common::access::is_standard_folder;
use nsscache_common::{Map, Place};
use nsscache_generation::{Texts, steps};

use crate::fs::{Draft, FileAccess, folder_of, remove_if_present, remove_stale_drafts};

/// Where a map's text goes, and who may read it.
pub struct TextFile {
    pub map: Map,
    pub path: PathBuf,
    pub access: FileAccess,
}

impl TextFile {
    pub fn in_folder(folder: &Path, map: Map) -> Self {
        let mut access = FileAccess::of_caller(if map.is_secret() { 0o600 } else { 0o644 });
        if let Some(gid) = (map == Map::Shadow).then(|| readers_of_shadow(folder)).flatten() {
            (access.gid, access.mode) = (gid, 0o640);
        }
        Self { map, path: Place::text(folder, map).to_path_buf(), access }
    }

    /// Says whether the text was there. The index goes too, since it holds all of the text.
    pub fn remove(&self) -> Result<bool> {
        let was_there = remove_if_present(&self.path)?;
        remove_if_present(&Place::text(folder_of(&self.path), self.map).index().to_path_buf())?;
        Ok(was_there)
    }

    /// libnss-cache would follow its old indexes into the new text, and miss or mistake users.
    fn remove_nsscache_indexes(&self) {
        for suffix in [".ixname", ".ixuid", ".ixgid"] {
            let _ = fs::remove_file([self.path.as_os_str(), suffix.as_ref()].join("".as_ref()));
        }
    }
}

/// The group through which pam_unix's helper reads `/etc/shadow` for a screen locker. A pod's volume
/// gets none, since its gid can mean another group in each container.
fn readers_of_shadow(folder: &Path) -> Option<u32> {
    let (shadow, [own, etc]) =
        (fs::metadata("/etc/shadow").ok()?, [folder, Path::new("/etc")].map(fs::metadata));
    let is_the_machines =
        geteuid().is_root() && is_standard_folder(folder) && own.ok()?.dev() == etc.ok()?.dev();
    (is_the_machines && shadow.mode() & 0o040 != 0 && shadow.gid() != 0).then(|| shadow.gid())
}

/// A generation that is ready to be put in place. Dropping it changes nothing.
pub struct Installer<'a> {
    /// The state that must never be older than the texts, whenever the machine crashes.
    pub state_before: Option<Draft>,
    removed: Vec<&'a TextFile>,
    written: Vec<(&'a TextFile, Draft)>,
    /// The state that must never be newer than the texts.
    pub state_after: Vec<Draft>,
}

impl<'a> Installer<'a> {
    /// Drafts each of `files` whose text or access is wrong. Those that `new` lacks will be removed.
    pub fn prepare(files: &'a [TextFile], old: &Texts, new: &Texts) -> Result<Self> {
        let mut steps = steps(|map| old.get(&map).map(AsRef::as_ref), new);
        let mut removed = Vec::new();
        for file in files {
            remove_stale_drafts(&file.path);
            let Some(text) = new.get(&file.map) else {
                removed.push(file);
                continue;
            };
            if !steps.iter().any(|(map, _)| *map == file.map) && !file.access.is_on(&file.path) {
                steps.push((file.map, text[..].into()));
            }
        }
        removed.sort_by_key(|file| Reverse(file.map.about().write_order));
        let mut written = Vec::new();
        for (map, text) in steps {
            for file in files.iter().filter(|file| file.map == map) {
                written.push((file, Draft::write(&file.path, &text, &file.access)?));
            }
        }
        Ok(Self { state_before: None, removed, written, state_after: Vec::new() })
    }

    pub fn writes(&self, map: Map) -> bool {
        self.written.iter().any(|(file, _)| file.map == map)
    }

    /// Puts everything in place, and returns the maps that were removed or written.
    pub fn commit(self) -> Result<Vec<Map>> {
        self.state_before.map(Draft::put_in_place).transpose()?;
        let mut changed = Vec::new();
        for file in self.removed {
            changed.extend(file.remove()?.then_some(file.map));
        }
        self.written.iter().for_each(|(file, _)| file.remove_nsscache_indexes());
        for (file, draft) in self.written {
            draft.put_in_place()?;
            changed.push(file.map);
        }
        self.state_after.into_iter().try_for_each(Draft::put_in_place)?;
        Ok(changed)
    }
}
