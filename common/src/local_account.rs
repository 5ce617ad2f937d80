//! Keeping a directory user's keys out of a local account that merely has the same name.
//!
//! sshd asks by name, and `files` answers before `cache`. So whoever could name a directory user
//! `root` or `backup` would log in as the local one.

use std::path::Path;

use crate::record::{Passwd, Record, claimed_name};
use crate::{Error, Escaped, Map, MapFile, Places};

/// Why `user` may have no keys, if a local account and a directory user share the name only.
pub fn clash<'a>(
    user: &[u8],
    directories: impl Iterator<Item = Places<'a>>,
) -> Result<Option<String>, String> {
    let local = MapFile::new(Map::Passwd, Places::File(Path::new("/etc/passwd"))).even_untrusted();
    let Some(&local_uid) = uids_claimed(&local, user)?.first() else { return Ok(None) };
    for places in directories {
        let directory = MapFile::new(Map::Passwd, places);
        if uids_claimed(&directory, user)?.iter().any(|&uid| uid.is_none() || uid != local_uid) {
            return Ok(Some(format!(
                "{user} has another uid in {} than in /etc/passwd, so its keys are withheld; \
                 --allow-local {user} would print them",
                Escaped::path(&directory.path()),
                user = Escaped(user),
            )));
        }
    }
    Ok(None)
}

/// The uid on each line with this name, or `None` where the line is faulty. Such a line resolves
/// to nobody, but still shows that the directory has a user of that name.
fn uids_claimed(file: &MapFile<'_>, user: &[u8]) -> Result<Vec<Option<u32>>, String> {
    let uids = file.read(|text| {
        text.steadily(|| {
            let mut uids = Vec::new();
            text.each_line(|_, line, dropped| {
                if claimed_name(line) == user {
                    let record = Passwd::parse(line).ok().filter(|_| dropped.is_none());
                    uids.push(record.map(|record| record.uid));
                }
            })?;
            Ok(uids)
        })
    });
    match uids {
        Err(Error::Missing) => Ok(Vec::new()),
        other => other.map_err(|error| file.describe(error)),
    }
}
