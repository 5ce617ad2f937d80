//! Bringing one map's index up to date.

use std::panic;
use std::path::PathBuf;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;
use nsscache_common::index::Index;
use nsscache_common::{
    Error, Map, MapFile, Place, Places, SPARE_INDEX_FOLDER, Skipped, Stamp, Text, image, shown,
    skipped_lines,
};
use nsscache_generation::is_full;
use serde::Serialize;

use crate::fs::space::reserved_bytes;
use crate::fs::{
    FileAccess, create_folder, folder_of, is_read_only, remove_if_present, remove_stale_drafts,
    replace,
};
use crate::maps::folders::is_standard;

/// This is longer than a text takes to count as stable on a filesystem that keeps whole seconds.
const STABLE_LIMIT: Duration = Duration::from_secs(5);

/// Where the indexes go, and whether to write them.
#[derive(Default)]
pub struct Indexer {
    /// By default an index goes beside its map, or to the spare folder if a standard one is read-only.
    pub out: Option<PathBuf>,
    pub dry_run: bool,
    /// Whether to look for the lines that lookups skip, which takes another pass.
    pub finds_skipped: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    UpToDate,
    Built,
    WouldBuild,
}

pub struct Indexed {
    pub index: PathBuf,
    pub action: Action,
    pub skipped: Vec<Skipped>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "No space left for this index beside the next texts; lookups are right without it, but slower"
)]
pub struct NoSpace;

impl Indexer {
    pub fn index_of(&self, file: &MapFile<'_>) -> PathBuf {
        Place::text(&self.folder_for(file), file.map).index().to_path_buf()
    }

    /// This is a quick look, which does not check the index's content.
    pub fn has_index_of(&self, file: &MapFile<'_>) -> bool {
        let index = Index::open(file.map, Place::file(&self.index_of(file)), Stamp::check_trust);
        index.is_ok_and(|index| file.open().is_ok_and(|text| index.is_made_from(&text)))
    }

    /// Cleans up after crashed runs, also for a map that has gone since.
    pub fn remove_drafts(&self, places: Places<'_>) {
        for map in Map::ALL.into_iter().filter(|_| !self.dry_run) {
            places.indexes(map).for_each(|index| remove_stale_drafts(&index.to_path_buf()));
            remove_stale_drafts(&self.index_of(&MapFile::new(map, places)));
        }
    }

    pub fn update(&self, file: &MapFile<'_>) -> Result<Indexed> {
        let start = Instant::now();
        loop {
            let outcome = self.try_update(file);
            let error = outcome.as_ref().err().and_then(|error| error.downcast_ref());
            if error != Some(&Error::Changing) || start.elapsed() >= STABLE_LIMIT {
                return outcome;
            }
            sleep(Duration::from_millis(5));
        }
    }

    /// Fails with [`NoSpace`], and leaves no index, rather than take the space that the next drafts
    /// of the texts need. The texts matter more.
    pub fn update_if_space(&self, file: &MapFile<'_>) -> Result<Indexed> {
        let index = self.index_of(file);
        if self.dry_run || self.has_space(file, &[file.map]) {
            match self.update(file) {
                Err(error) if is_full(&error) => {}
                updated => return updated,
            }
        }
        remove_if_present(&index)?;
        Err(NoSpace).with_context(|| shown(&index))
    }

    /// Updates several indexes. That of the groups takes the longest and the least memory, so it
    /// gets a thread of its own. Lack of space is only a warning.
    pub fn update_all(&self, files: &[MapFile<'_>], warn: &dyn Fn(&str)) -> Result<()> {
        let all_fit = files.iter().all(|file| self.has_space(file, &Map::ALL));
        let update = |in_own_thread: bool| -> Vec<_> {
            let files =
                files.iter().filter(|file| (all_fit && file.map == Map::Group) == in_own_thread);
            // A map that could not be made has failed the run for its own cause.
            let files = files.filter(|file| file.stamp() != Err(nsscache_common::Error::Missing));
            files.map(|file| self.update_if_space(file)).collect()
        };
        files.iter().for_each(|file| self.remove_drafts(file.places));
        let outcomes = thread::scope(|scope| {
            let groups = scope.spawn(|| update(true));
            [update(false), groups.join().unwrap_or_else(|it| panic::resume_unwind(it))]
        });
        for outcome in outcomes.into_iter().flatten() {
            match outcome {
                Err(error) if error.is::<NoSpace>() => warn(&format!("{error:#}")),
                updated => drop(updated.context("the maps are written, but not their indexes")?),
            }
        }
        Ok(())
    }

    /// Whether the indexes of `maps` fit beside that of `file`, and leave space for new texts.
    fn has_space(&self, file: &MapFile<'_>, maps: &[Map]) -> bool {
        let folder = self.folder_for(file);
        let size = |place| Stamp::at(place).map_or(0, |stamp| stamp.size);
        let Some(volume) = statvfs(&folder).ok().filter(|volume| volume.blocks() > 0) else {
            return true;
        };
        let blocks =
            if geteuid().is_root() { volume.blocks_free() } else { volume.blocks_available() };
        let free = u128::from(blocks) * u128::from(volume.fragment_size());
        let next_texts: u64 = Map::ALL.into_iter().map(|map| size(Place::text(&folder, map))).sum();
        // An index is its text and its tables, which for short lines are half as much again.
        let texts = || maps.iter().map(|&map| Place::text(&folder, map));
        let (own, old): (u64, u64) =
            (texts().map(size).sum(), texts().map(|it| size(it.index())).sum());
        free + u128::from(old + reserved_bytes(&folder)) >= u128::from(next_texts + own * 3 / 2)
    }

    fn folder_for(&self, file: &MapFile<'_>) -> PathBuf {
        let beside = folder_of(&file.path()).to_owned();
        match &self.out {
            Some(out) => out.clone(),
            None if is_standard(file) && beside.exists() && is_read_only(&beside) => {
                SPARE_INDEX_FOLDER.into()
            }
            None => beside,
        }
    }

    fn try_update(&self, file: &MapFile<'_>) -> Result<Indexed> {
        let text_path = file.path();
        let in_text = || shown(&text_path);
        let text = file.open().with_context(in_text)?;
        if !text.is_stable() {
            return Err(Error::Changing).with_context(in_text);
        }
        let skipped = self.finds_skipped.then(|| skipped_lines(&text, |_| true));
        let skipped = skipped.transpose().with_context(in_text)?.unwrap_or_default();

        let folder = self.folder_for(file);
        let place = Place::text(&folder, file.map).index();
        let index = place.to_path_buf();
        if !self.dry_run {
            create_folder(&folder)?;
        }
        let access = || FileAccess::of(&text)?.for_copy(&text_path, &folder);
        let access = || access().with_context(in_text);
        let action = if folder.exists() && is_current(place, &text, &access()?) {
            Action::UpToDate
        } else if self.dry_run {
            Action::WouldBuild
        } else {
            let bytes = image::build(&text).with_context(in_text)?;
            replace(&index, &bytes, &access()?).with_context(|| shown(&index))?;
            Action::Built
        };
        Ok(Indexed { index, action, skipped })
    }
}

fn is_current(place: Place<'_>, text: &Text, access: &FileAccess) -> bool {
    Index::open(text.map(), place, |_| Ok(()))
        .is_ok_and(|index| index.is_made_from(text) && index.image.check().is_ok())
        && access.is_on(&place.to_path_buf())
}
