//! Finding a local account that merely has a directory user's name, or her uid.
//!
//! sshd asks by name, and `files` answers before `cache`. So whoever could name a directory user
//! `root` or `backup` would log in as the local one. To the kernel, so would one with its uid.

use super::facts::{Account, Clash};
use crate::record::{Passwd, Record, claimed_name};
use crate::{Error, Key, Map, MapFile, Places, Store, scan};

pub fn find<'a>(
    user: &[u8],
    local: &MapFile<'_>,
    directories: impl Iterator<Item = Places<'a>>,
) -> Result<Option<Clash>, String> {
    let local_uid = uids_claimed(local, user)?.first().copied();
    for directory in directories.map(|places| MapFile::new(Map::Passwd, places)) {
        let clash =
            |owner_of_uid| Clash { user: user.into(), passwd: directory.path(), owner_of_uid };
        if let Some(local_uid) = local_uid {
            if uids_claimed(&directory, user)?.iter().any(|&uid| uid.is_none() || uid != local_uid)
            {
                return Ok(Some(clash(None)));
            }
        } else if let Some(owner) = owner_of_her_uid(&directory, local, user)? {
            return Ok(Some(clash(Some(owner))));
        }
    }
    Ok(None)
}

fn owner_of_her_uid(
    directory: &MapFile<'_>,
    local: &MapFile<'_>,
    user: &[u8],
) -> Result<Option<Vec<u8>>, String> {
    let account = Account::find(&Store::new(Map::Passwd), directory.places, user);
    let Some(Account { uid, .. }) = empty_if_missing(directory, account)? else { return Ok(None) };
    let line = empty_if_missing(local, local.read(|text| scan::first(text, Key::Id(uid))))?;
    Ok(line.map(|line| claimed_name(&line).into()))
}

/// The uid on each line with this name, or `None` where the line is faulty. Such a line resolves
/// to nobody, but still shows that the directory has a user of that name.
fn uids_claimed(file: &MapFile<'_>, user: &[u8]) -> Result<Vec<Option<u32>>, String> {
    let uids = file.read_consistently(|text| {
        let mut uids = Vec::new();
        text.each_line(|_, line, dropped| {
            if claimed_name(line) == user {
                let record = Passwd::parse(line).ok().filter(|_| dropped.is_none());
                uids.push(record.map(|record| record.uid));
            }
        })?;
        Ok(uids)
    });
    empty_if_missing(file, uids)
}

pub fn empty_if_missing<T: Default>(
    file: &MapFile<'_>,
    read: crate::Result<T>,
) -> Result<T, String> {
    match read {
        Err(Error::Missing) => Ok(T::default()),
        other => other.map_err(|error| file.describe(error)),
    }
}
