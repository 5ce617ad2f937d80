//! A full disk gives up what can be spared, before it gives up a revocation.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::libc::O_NOFOLLOW;
use nsscache_common::{Map, Place, Places};

/// A file that only takes up room.
const RESERVE: &str = ".nsscache-reserve";

/// Enough for a denial, or a feed's delta and manifest.
const RESERVE_BYTES: u64 = 64 << 10;

/// What can be spared, in the order in which it goes.
#[derive(Clone, Copy)]
pub enum Spare {
    Reserves,
    Indexes,
}

impl Spare {
    pub const ALL: [Self; 2] = [Self::Reserves, Self::Indexes];

    /// Removes them from `folders` and the standard ones, where these are on the volume of the first.
    pub fn give_up(self, folders: &[&Path]) {
        let volume = |folder: &Path| fs::metadata(folder).ok().map(|found| found.dev());
        let standard = Places::Standard
            .indexes(Map::Passwd)
            .filter_map(|it| Some(it.to_path_buf().parent()?.to_owned()));
        let all = folders.iter().map(PathBuf::from).chain(standard);
        for folder in all.filter(|it| volume(it) == volume(folders[0])) {
            let files = match self {
                Self::Reserves => vec![folder.join(RESERVE)],
                Self::Indexes => {
                    Map::ALL.map(|map| Place::text(&folder, map).index().to_path_buf()).into()
                }
            };
            // The write that follows reports a disk that is still full.
            files.iter().for_each(|file| _ = fs::remove_file(file));
        }
    }
}

/// Sets room aside for the next write, or as much of it as there is. A text that has no index to give
/// up needs its own size.
pub fn keep_reserve(folder: &Path) {
    let size = |place: Place<'_>| fs::metadata(place.to_path_buf()).ok().map(|found| found.len());
    let texts = Map::ALL.map(|map| Place::text(folder, map)).into_iter();
    let wanted =
        RESERVE_BYTES + texts.filter(|it| size(it.index()).is_none()).filter_map(size).sum::<u64>();
    let kept = reserved_bytes(folder);
    if kept == wanted {
        return;
    }
    let mut options = File::options();
    let file = options
        .append(true)
        .create(true)
        .mode(0o600)
        .custom_flags(O_NOFOLLOW)
        .open(folder.join(RESERVE));
    let _ = file.and_then(|mut file| match wanted.checked_sub(kept) {
        Some(more) => io::copy(&mut io::repeat(0).take(more), &mut file).map(drop),
        None => file.set_len(wanted),
    });
}

pub fn reserved_bytes(folder: &Path) -> u64 {
    fs::metadata(folder.join(RESERVE)).map_or(0, |found| found.len())
}
