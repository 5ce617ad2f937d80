//! Owners, modes, encodings and indexes.

use std::fs;
use std::os::unix::fs::MetadataExt;

use crate::fs::folder_of;
use crate::maps::entries::Entries;
use crate::maps::index_state::{IndexState, index_places};
use nix::errno::Errno;
use nix::sys::statvfs::{FsFlags, statvfs};
use nix::sys::uio::pread;
use nsscache_common::{Error, MapFile, Place, Stamp, Text};

use super::{Finding, Notes, Severity};

/// `None` if the map is not there, and otherwise its entries if they can be read.
pub fn check(file: &MapFile<'_>, findings: &mut Vec<Finding>) -> Option<Option<Entries>> {
    let path = file.path();
    let (text, entries) = match file.open().and_then(|text| Ok((text, Entries::read(file)?))) {
        Ok(read) => read,
        Err(Error::Missing) => {
            for index in index_places(file).filter(|&place| Stamp::at(place).is_ok()) {
                Notes::on(&index.to_path_buf(), findings)
                    .warning(None, "this index has no map; remove it");
            }
            return None;
        }
        Err(Error::System(Errno::EACCES)) if file.map.is_secret() => {
            Notes::on(&path, findings).warning(None, "not checked: this user may not read it");
            return Some(None);
        }
        Err(error) => {
            Notes::on(&path, findings).error(None, error);
            return Some(None);
        }
    };
    let mut notes = Notes::on(&path, findings);
    check_access(file, text.stamp(), &entries, &mut notes);
    let mut start = [0; 3];
    if pread(&text, &mut start, 0).is_ok() && start == *"\u{feff}".as_bytes() {
        notes.warning(1, "repaired: the file starts with a byte-order mark");
    }
    check_indexes(file, &text, findings);
    Some(Some(entries))
}

fn check_access(file: &MapFile<'_>, stamp: Stamp, entries: &Entries, notes: &mut Notes<'_>) {
    if let Err(distrust) = stamp.check_trust() {
        notes.error(None, distrust);
    } else if stamp.uid != 0 {
        notes.warning(
            None,
            format!("its owner is uid {}, so no other user's processes trust it", stamp.uid),
        );
    } else if stamp.mode & 0o020 != 0 && stamp.gid != 0 {
        notes.error(
            None,
            format!("writable by gid {}, whose members can so become anyone", stamp.gid),
        );
    }

    let is_public = stamp.mode & 0o004 != 0;
    if file.map.is_secret() && is_public {
        let mut passwords =
            entries.lines().filter_map(|(_, line)| line.ok()?.split(|&byte| byte == b':').nth(1));
        // The shortest hash, of DES, has 13 characters.
        let has_hash = passwords.any(|password| password.len() >= 13);
        let (severity, what) = if !file.map.about().has_passwords {
            (Severity::Warning, "though it is for root alone")
        } else if has_hash {
            (Severity::Error, "and holds password hashes")
        } else {
            (Severity::Warning, "though it holds no password hash yet")
        };
        notes.add(severity, None, format!("world-readable, {what}"));
    } else if !file.map.is_secret() && !is_public {
        notes.warning(None, "not world-readable, so most processes get no answers from it");
    }

    let path = file.path();
    let is_writable =
        statvfs(folder_of(&path)).is_ok_and(|volume| !volume.flags().contains(FsFlags::ST_RDONLY));
    let Some(folder) = fs::metadata(folder_of(&path)).ok().filter(|_| is_writable) else { return };
    if folder.mode() & 0o1002 == 0o002 {
        notes.error(None, "its folder is world-writable, so anyone can remove it");
    } else if ![0, stamp.uid].contains(&folder.uid())
        || (folder.mode() & 0o1020 == 0o020 && folder.gid() != 0)
    {
        notes.warning(
            None,
            format!(
                "its folder, owned by {}:{}, lets others than root remove it",
                folder.uid(),
                folder.gid()
            ),
        );
    }
}

fn check_indexes(file: &MapFile<'_>, text: &Text, findings: &mut Vec<Finding>) {
    for (path, state) in IndexState::all(file, text) {
        let mut notes = Notes::on(&path, findings);
        let advice = "run `nsscachectl index`";
        match state {
            IndexState::Current | IndexState::Missing | IndexState::Unreadable => {}
            IndexState::Copied => notes.warning(
                None,
                format!("made from a copy of the map, so short processes scan; {advice}"),
            ),
            IndexState::Stale => notes.warning(None, format!("stale, and ignored; {advice}")),
            IndexState::OtherVersion => {
                notes.warning(None, format!("of another format version, and ignored; {advice}"))
            }
            IndexState::Untrusted => notes
                .error(None, format!("not trusted for its owner or mode, and ignored; {advice}")),
            IndexState::Damaged => notes.error(None, format!("damaged, and ignored; {advice}")),
        }
        let own = text.stamp();
        let has_more_readers = |index: Stamp| {
            let by_other_group = index.mode & 0o040 != 0 && index.gid != own.gid;
            own.mode & 0o004 == 0 && (index.mode & !own.mode & 0o044 != 0 || by_other_group)
        };
        if Stamp::at(Place::file(&path)).is_ok_and(has_more_readers) {
            notes.error(None, format!("more readable than its map; {advice}"));
        }
    }
}
