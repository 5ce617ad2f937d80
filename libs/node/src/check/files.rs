//! Owners, modes, encodings and indexes.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::sys::uio::pread;
use nsscache_common::{Error, Map, MapFile, Stamp, Text};

use super::finding::{FileReport, Finding, Severity};
use crate::fs::folder_of;
use crate::maps::entries::Entries;
use crate::maps::folders::Cache;
use crate::maps::index_state::{IndexState, index_places};

/// The maps that exist. One that could not be read has no entries.
pub type Maps = BTreeMap<Map, Option<Entries>>;

pub fn read_and_check(cache: Cache<'_>, findings: &mut Vec<Finding>) -> Maps {
    let mut maps = Maps::new();
    for file in Map::ALL.map(|map| cache.file(map)) {
        let mut report = FileReport::new(&file.path(), findings);
        let entries = match file.open().and_then(|text| Ok((text, Entries::read(&file)?))) {
            Ok((text, entries)) => {
                check_owner(text.stamp(), &mut report);
                check_readers(file.map, text.stamp(), &entries, &mut report);
                check_folder(folder_of(&file.path()), text.stamp(), &mut report);
                check_byte_order_mark(&text, &mut report);
                check_indexes(&file, &text, findings);
                Some(entries)
            }
            Err(Error::Missing) => {
                check_orphaned_indexes(&file, findings);
                continue;
            }
            Err(Error::System(Errno::EACCES)) if file.map.is_secret() => {
                report.warning(None, "not checked: this user may not read it");
                None
            }
            Err(error) => {
                report.error(None, error);
                None
            }
        };
        maps.insert(file.map, entries);
    }
    maps
}

fn check_owner(stamp @ Stamp { uid, gid, mode, .. }: Stamp, report: &mut FileReport<'_>) {
    if let Err(error) = stamp.check_trust() {
        report.error(None, error);
    } else if uid != 0 {
        let cause = format!("its owner is uid {uid}, so no other user's processes trust it");
        report.warning(None, cause);
    } else if mode & 0o020 != 0 && gid != 0 {
        report.error(None, format!("writable by gid {gid}, whose members can so become anyone"));
    }
}

fn check_readers(map: Map, stamp: Stamp, entries: &Entries, report: &mut FileReport<'_>) {
    // The shortest hash, of DES, has 13 characters.
    let has_hash =
        |line: &[u8]| line.split(|&it| it == b':').nth(1).is_some_and(|it| it.len() >= 13);
    let is_public = stamp.mode & 0o004 != 0;
    if is_public != map.is_secret() {
        return;
    }
    if !is_public {
        report.warning(None, "not world-readable, so most processes get no answers from it");
    } else if !map.about().has_passwords {
        report.warning(None, "world-readable, though it is for root alone");
    } else if entries.lines().any(|(_, line)| line.is_ok_and(has_hash)) {
        report.error(None, "world-readable, and holds password hashes");
    } else {
        report.warning(None, "world-readable, though it holds no password hash yet");
    }
}

fn check_folder(path: &Path, file: Stamp, report: &mut FileReport<'_>) {
    let is_writable = statvfs(path).is_ok_and(|it| !it.flags().contains(FsFlags::ST_RDONLY));
    let Some(folder) = fs::metadata(path).ok().filter(|_| is_writable) else { return };
    let (mode, uid, gid) = (folder.mode(), folder.uid(), folder.gid());
    if mode & 0o1002 == 0o002 {
        report.error(None, "its folder is world-writable, so anyone can remove it");
    } else if ![0, file.uid].contains(&uid) || (mode & 0o1020 == 0o020 && gid != 0) {
        let cause = format!("its folder, owned by {uid}:{gid}, lets others than root remove it");
        report.warning(None, cause);
    }
}

fn check_byte_order_mark(text: &Text, report: &mut FileReport<'_>) {
    let mut start = [0; 3];
    if pread(text, &mut start, 0).is_ok() && start == *"\u{feff}".as_bytes() {
        report.warning(1, "repaired: the file starts with a byte-order mark");
    }
}

fn check_orphaned_indexes(file: &MapFile<'_>, findings: &mut Vec<Finding>) {
    for index in index_places(file).filter(|&place| Stamp::at(place).is_ok()) {
        let mut report = FileReport::new(&index.to_path_buf(), findings);
        report.warning(None, "this index has no map; remove it");
    }
}

fn check_indexes(file: &MapFile<'_>, text: &Text, findings: &mut Vec<Finding>) {
    use Severity::{Error, Warning};
    let own = text.stamp();
    let has_more_readers = |index: Stamp| {
        let by_other_group = index.mode & 0o040 != 0 && index.gid != own.gid;
        own.mode & 0o004 == 0 && (index.mode & !own.mode & 0o044 != 0 || by_other_group)
    };
    for (path, state) in IndexState::all(file, text) {
        let mut report = FileReport::new(&path, findings);
        let mut add = |severity, cause: &str| {
            report.add(severity, None, format!("{cause}; run `nsscachectl index`"));
        };
        match state {
            IndexState::Current | IndexState::Missing | IndexState::Unreadable => {}
            IndexState::Copied => {
                add(Warning, "made from a copy of the map, so short processes scan")
            }
            IndexState::Stale => add(Warning, "stale, and ignored"),
            IndexState::OtherVersion => add(Warning, "of another format version, and ignored"),
            IndexState::Untrusted => add(Error, "not trusted for its owner or mode, and ignored"),
            IndexState::Damaged => add(Error, "damaged, and ignored"),
        }
        if Stamp::of_path(&path).is_ok_and(has_more_readers) {
            add(Error, "more readable than its map");
        }
    }
}
