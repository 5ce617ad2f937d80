//! This machine's files as a destination: the texts are put in place, all of them or none.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;
use nsscache_common::{Map, MapFile, Place, Places, shown};
use nsscache_generation::{Destination, Generation, Held, Texts};

use super::drafts::{self, Spot};
use super::indexer::Indexer;
use super::outcome;
use crate::access::Access;
use crate::replace::{Draft, create_folder, folder_of, read_if_present, remove_litter};
use crate::system::nscd;

/// Where one map goes.
pub struct Target {
    pub map: Map,
    pub path: PathBuf,
    /// The folder of nsscache's timestamps, or `None` for a map that this run is not about.
    pub timestamps: Option<PathBuf>,
}

pub struct Files {
    targets: Vec<Target>,
    /// Each key of the state is a file in here.
    state_folder: PathBuf,
    state_keys: &'static [&'static str],
    started: SystemTime,
    changed: Vec<Map>,
}

impl Files {
    pub fn new(
        targets: Vec<Target>,
        state_folder: PathBuf,
        state_keys: &'static [&'static str],
    ) -> Self {
        Self { targets, state_folder, state_keys, started: SystemTime::now(), changed: Vec::new() }
    }

    /// The maps that this run is about, each with its folder.
    pub fn folders(&self) -> Vec<(Map, &Path)> {
        let synced = self.targets.iter().filter(|target| target.timestamps.is_some());
        synced.map(|target| (target.map, target.folder())).collect()
    }

    fn state_file(&self, key: &str) -> PathBuf {
        self.state_folder.join(format!(".nsscache-{key}"))
    }

    fn timestamp_drafts(&self, due: &[Map]) -> Result<Vec<Draft>> {
        let time = format!("{}\n", humantime::format_rfc3339_seconds(self.started));
        let mut drafts = Vec::new();
        for Target { map, timestamps, .. } in &self.targets {
            let Some(folder) = timestamps else { continue };
            create_folder(folder).with_context(|| shown(folder))?;
            let [update, modify] = ["update", "modify"]
                .map(|kind| folder.join(format!("timestamp-{}-{kind}", map.name())));
            let is_modified = due.contains(map) || !modify.exists();
            for path in [update].into_iter().chain(is_modified.then_some(modify)) {
                drafts.push(public_draft(&path, time.as_bytes())?);
            }
        }
        Ok(drafts)
    }
}

impl Destination for Files {
    fn read(&mut self) -> Result<Held> {
        let mut held = Held::default();
        for Target { map, path, .. } in &self.targets {
            held.texts.extend(read_if_present(path)?.map(|text| (*map, text)));
        }
        for &key in self.state_keys {
            held.state.extend(read_if_present(&self.state_file(key))?.map(|it| (key.into(), it)));
        }
        Ok(held)
    }

    /// Writes every draft before it renames any.
    fn write(&mut self, held: &Held, new: &Generation, dry_run: bool) -> Result<()> {
        if dry_run {
            return Ok(());
        }
        let written = self.targets.iter().filter(|target| new.texts.contains_key(&target.map));
        for folder in written.clone().map(Target::folder).chain([&*self.state_folder]) {
            create_folder(folder).with_context(|| shown(folder))?;
        }
        // Before the maps, or a crash could lose it for good.
        let mut drafts = Vec::new();
        for &key in self.state_keys {
            let [old, new] =
                [&held.state, &new.state].map(|it| it.get(key).map_or(&[][..], |it| it));
            if old != new {
                drafts.push(public_draft(&self.state_file(key), new)?);
            }
        }
        let spots: Vec<_> = written.clone().map(Target::spot).collect();
        let (due, of_maps): (Vec<_>, Vec<_>) =
            drafts::write(&spots, &held.texts, &new.texts)?.into_iter().unzip();
        drafts.extend(of_maps.into_iter().chain(self.timestamp_drafts(&due)?));

        let changed: Vec<_> = written.filter(|target| due.contains(&target.map)).collect();
        check_room_for_indexes(&changed, &new.texts)?;
        changed.iter().for_each(|target| target.remove_nsscaches_indexes());
        drafts.into_iter().try_for_each(Draft::put_in_place)?;
        self.changed = due;
        Ok(())
    }

    /// Flushes nscd and brings the indexes up to date.
    fn finish(&mut self) -> Result<()> {
        let is_changed = |target: &Target| self.changed.contains(&target.map);
        let ours = self.targets.iter().filter(|it| it.timestamps.is_some() || is_changed(it));
        // It may have been the flush that failed last time.
        let has_failed = |target: &Target| {
            outcome::read(target.folder()).values().any(|last| last.failure.is_some())
        };
        let mut stale = ours.clone().filter(|target| is_changed(target) || has_failed(target));
        let flushed = stale.try_for_each(|target| nscd::flush(target.map));
        for target in ours.filter(|target| target.is_indexed()) {
            let (indexer, places) = (Indexer::default(), Places::Folder(target.folder()));
            indexer.remove_drafts(places);
            indexer
                .update(&MapFile::new(target.map, places).even_untrusted())
                .context("the maps are written, but not their indexes")?;
        }
        flushed.context("the maps are written")
    }
}

impl Target {
    fn folder(&self) -> &Path {
        folder_of(&self.path)
    }

    /// The module reads no other file name.
    fn is_indexed(&self) -> bool {
        self.path == Place::text(self.folder(), self.map).to_path_buf()
    }

    /// As nsscache does, it follows `/etc/<map>`. Shadow is never left open to everyone.
    fn spot(&self) -> Spot {
        let model = Access::at(Path::new("/etc").join(self.map.name())).ok();
        let mut access = model
            .filter(|_| geteuid().is_root())
            .unwrap_or(Access::of_caller(self.map.about().mode));
        access.mode = access.mode & if self.map.is_secret() { 0o640 } else { 0o664 } | 0o400;
        Spot { map: self.map, path: self.path.clone(), access }
    }

    /// libnss-cache would follow them into the new text, and miss or mistake users.
    fn remove_nsscaches_indexes(&self) {
        for suffix in [".ixname", ".ixuid", ".ixgid"] {
            let _ = fs::remove_file([self.path.as_os_str(), suffix.as_ref()].join("".as_ref()));
        }
    }

    /// An index is its text and two slots a line. That of the groups has a list for each member
    /// too, which for the names that people have is less than the text twice more.
    fn most_index_bytes(&self, text: &[u8]) -> usize {
        let texts = if self.map.about().lists_from.is_some() { 3 } else { 1 };
        let bytes = text.len() * texts + text.len() / 256 + text.lines().count() * 32 + 8192;
        if self.is_indexed() { bytes } else { 0 }
    }
}

fn public_draft(path: &Path, content: &[u8]) -> Result<Draft> {
    remove_litter(path);
    Draft::write(path, content, &Access::of_caller(0o644)).with_context(|| shown(path))
}

fn check_room_for_indexes(targets: &[&Target], texts: &Texts) -> Result<()> {
    let needed: usize = targets.iter().map(|it| it.most_index_bytes(&texts[&it.map])).sum();
    for folder in targets.iter().map(|target| target.folder()) {
        let volume = statvfs(folder).with_context(|| shown(folder))?;
        let blocks =
            if geteuid().is_root() { volume.blocks_free() } else { volume.blocks_available() };
        let is_limited = volume.blocks() > 0;
        ensure!(
            !is_limited
                || u128::from(blocks) * u128::from(volume.fragment_size()) >= needed as u128,
            "{}: No space left on device for the indexes",
            shown(folder)
        );
    }
    Ok(())
}
