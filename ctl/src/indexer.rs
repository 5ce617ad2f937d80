//! Bringing one map's index up to date.

use std::fs::{self, DirBuilder, File, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::sys::statvfs::{FsFlags, statvfs};
use nsscache_common::index::Index;
use nsscache_common::{
    Error, Map, MapFile, Place, Places, SPARE_INDEX_FOLDER, Skipped, Text, image, skipped_lines,
};

use crate::access::Access;
use crate::output::shown;
use crate::replace::{folder_of, remove_litter, replace};

/// Longer than a text takes to settle on a filesystem that keeps whole seconds.
const SETTLE_LIMIT: Duration = Duration::from_secs(5);

pub struct Indexed {
    pub index: PathBuf,
    /// The size of the new index, if one was written.
    pub written: Option<usize>,
    pub skipped: Vec<Skipped>,
}

/// The folder for `file`'s index when the operator names none.
pub fn default_folder(file: &MapFile<'_>) -> PathBuf {
    let text = file.path();
    let is_standard = Places::Standard.texts(file.map).any(|place| place.to_path_buf() == text);
    let is_read_only =
        statvfs(folder_of(&text)).is_ok_and(|volume| volume.flags().contains(FsFlags::ST_RDONLY));
    if is_standard && is_read_only { SPARE_INDEX_FOLDER.into() } else { folder_of(&text).into() }
}

/// Cleans up after crashed runs, also for a map that has gone since.
pub fn remove_drafts(places: Places<'_>, out: Option<&Path>) {
    for map in Map::ALL {
        let folder = out.map_or_else(|| default_folder(&MapFile::new(map, places)), PathBuf::from);
        for index in places.indexes(map).chain([Place::text(&folder, map).index()]) {
            remove_litter(&index.to_path_buf());
        }
    }
}

pub fn update(file: &MapFile<'_>, folder: &Path) -> Result<Indexed> {
    let start = Instant::now();
    loop {
        match try_update(file, folder) {
            Err(error)
                if error.downcast_ref() == Some(&Error::Changing)
                    && start.elapsed() < SETTLE_LIMIT =>
            {
                sleep(Duration::from_millis(5));
            }
            outcome => return outcome,
        }
    }
}

fn try_update(file: &MapFile<'_>, folder: &Path) -> Result<Indexed> {
    let text_path = file.path();
    let in_text = || shown(&text_path);
    let text = file.open().with_context(in_text)?;
    if !text.is_settled() {
        return Err(Error::Changing).with_context(in_text);
    }
    let skipped = skipped_lines(&text, |_| true).with_context(in_text)?;

    create_folder(folder).with_context(|| shown(folder))?;
    let place = Place::text(folder, file.map).index();
    let index = place.to_path_buf();
    let access = Access::of(&text)
        .and_then(|access| access.for_copy(&text_path, folder))
        .with_context(in_text)?;
    if is_current(place, &text, &access) {
        return Ok(Indexed { index, written: None, skipped });
    }
    let bytes = image::build(&text).with_context(in_text)?;
    replace(&index, &bytes, &access).with_context(|| shown(&index))?;
    Ok(Indexed { index, written: Some(bytes.len()), skipped })
}

fn is_current(place: Place<'_>, text: &Text, access: &Access) -> bool {
    Index::open(text.map(), place, |_| Ok(()))
        .is_ok_and(|index| index.is_made_from(text) && index.image.check().is_ok())
        && File::open(place.to_path_buf()).and_then(Access::of).is_ok_and(|found| found == *access)
}

/// Every process has to reach the indexes, whatever the operator's umask.
fn create_folder(folder: &Path) -> Result<()> {
    if !folder.exists() {
        DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    } else if !folder.is_dir() {
        bail!("not a folder");
    }
    Ok(())
}
