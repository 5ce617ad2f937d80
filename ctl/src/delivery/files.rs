//! Putting the texts in place, all of them or none.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::{Context, Result, ensure};
use nix::sys::statvfs::statvfs;
use nix::unistd::geteuid;
use nsscache_common::{Map, MapFile, Places};
use nsscache_sync::config::Settings;
use nsscache_sync::maps::Texts;

use super::outcome;
use crate::access::Access;
use crate::indexer::Indexer;
use crate::map_drafts::{self, Destination};
use crate::output::shown;
use crate::replace::{Draft, create_folder, remove_litter};
use crate::system::{nscd, read_if_present};

/// Where one map goes.
pub struct Target {
    pub map: Map,
    pub folder: PathBuf,
    path: PathBuf,
    timestamps: PathBuf,
    /// The module reads no other file name.
    is_indexed: bool,
}

impl Target {
    pub fn new(settings: &Settings<'_>) -> Result<Self> {
        let (map, folder) = (settings.map, PathBuf::from(settings.required("files_dir")?));
        let suffix = settings.written("files_cache_filename_suffix").unwrap_or("cache");
        let path = folder.join(format!(
            "{}{}{suffix}",
            map.name(),
            if suffix.is_empty() { "" } else { "." }
        ));
        ensure!(
            path != system_file(map),
            "{}: this would replace {}",
            settings.place("files_cache_filename_suffix"),
            shown(&path)
        );
        Ok(Self {
            map,
            folder,
            path,
            timestamps: settings.required("timestamp_dir")?.into(),
            is_indexed: suffix == "cache",
        })
    }

    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        read_if_present(&self.path)
    }

    fn destination(&self) -> Destination {
        Destination { map: self.map, path: self.path.clone(), access: self.access() }
    }

    /// As nsscache does, it follows `/etc/<map>`. Shadow is never left open to everyone.
    fn access(&self) -> Access {
        let usual = if self.map == Map::Sshkey { 0o444 } else { 0o644 };
        let model = Access::at(system_file(self.map)).ok().filter(|_| geteuid().is_root());
        let mut access =
            model.unwrap_or(Access::of_caller(if self.map.is_secret() { 0o600 } else { usual }));
        access.mode = access.mode & if self.map.is_secret() { 0o640 } else { 0o664 } | 0o400;
        access
    }

    fn timestamp(&self, kind: &str) -> PathBuf {
        self.timestamps.join(format!("timestamp-{}-{kind}", self.map.name()))
    }
}

fn system_file(map: Map) -> PathBuf {
    Path::new("/etc").join(map.name())
}

/// Writes every draft before it renames any, and gives the maps whose text has changed.
pub fn write(
    targets: &[Target],
    (old, new): (&Texts, &Texts),
    extra: Option<(PathBuf, Vec<u8>)>,
    started: SystemTime,
) -> Result<Vec<Map>> {
    for folder in targets.iter().flat_map(|target| [&target.folder, &target.timestamps]) {
        create_folder(folder).with_context(|| shown(folder))?;
    }
    let destinations: Vec<_> = targets.iter().map(Target::destination).collect();
    let (due, mut drafts): (Vec<_>, Vec<_>) =
        map_drafts::write(&destinations, old, new)?.into_iter().unzip();
    let changed: Vec<_> = targets.iter().filter(|target| due.contains(&target.map)).collect();

    let note = |path: &Path, content: &[u8]| {
        remove_litter(path);
        Draft::write(path, content, &Access::of_caller(0o644)).with_context(|| shown(path))
    };
    let time = format!("{}\n", humantime::format_rfc3339_seconds(started));
    for target in targets {
        let (update, modify) = (target.timestamp("update"), target.timestamp("modify"));
        let is_modified = due.contains(&target.map) || !modify.exists();
        for path in [update].into_iter().chain(is_modified.then_some(modify)) {
            drafts.push(note(&path, time.as_bytes())?);
        }
    }
    if let Some((path, content)) = extra {
        // Before the maps, or a crash could lose the names for good.
        drafts.insert(0, note(&path, &content)?);
    }
    let index_bytes: usize =
        changed.iter().map(|target| most_index_bytes(target, &new[&target.map])).sum();
    for target in &changed {
        let volume = statvfs(&target.folder).with_context(|| shown(&target.folder))?;
        let blocks =
            if geteuid().is_root() { volume.blocks_free() } else { volume.blocks_available() };
        let is_limited = volume.blocks() > 0;
        ensure!(
            !is_limited
                || u128::from(blocks) * u128::from(volume.fragment_size()) >= index_bytes as u128,
            "{}: No space left on device for the indexes",
            shown(&target.folder)
        );
    }

    for target in &changed {
        // libnss-cache would follow these into the new text, and miss or mistake users.
        for suffix in [".ixname", ".ixuid", ".ixgid"] {
            let _ = fs::remove_file([target.path.as_os_str(), suffix.as_ref()].join("".as_ref()));
        }
    }
    drafts.into_iter().try_for_each(Draft::put_in_place)?;
    Ok(changed.into_iter().map(|target| target.map).collect())
}

/// Flushes nscd and brings the indexes up to date.
pub fn announce(targets: &[Target], changed: &[Map]) -> Result<()> {
    // It may have been the flush that failed last time.
    let has_failed =
        |target: &Target| outcome::read(&target.folder).values().any(|last| last.failure.is_some());
    let mut stale =
        targets.iter().filter(|target| changed.contains(&target.map) || has_failed(target));
    let flushed = stale.try_for_each(|target| nscd::flush(target.map));
    for target in targets.iter().filter(|target| target.is_indexed) {
        let (indexer, places) = (Indexer::default(), Places::Folder(&target.folder));
        indexer.remove_drafts(places);
        indexer
            .update(&MapFile::new(target.map, places).even_untrusted())
            .context("the maps are written, but not their indexes")?;
    }
    flushed.context("the maps are written")
}

/// An index is its text and two slots a line. That of the groups has a list for each member too,
/// which for the names that people have is less than the text twice more.
fn most_index_bytes(target: &Target, text: &[u8]) -> usize {
    let texts = if target.map == Map::Group { 3 } else { 1 };
    let bytes = text.len() * texts
        + text.len() / 256
        + memchr::memchr_iter(b'\n', text).count() * 32
        + 8192;
    if target.is_indexed { bytes } else { 0 }
}
