//! Keeping a directory user's keys out of a local account that merely has her name, or her uid.
//!
//! sshd asks by name, and `files` answers before `cache`. So whoever could name a directory user
//! `root` or `backup` would log in as the local one. To the kernel, so would one with its uid.

use std::path::Path;

use crate::record::{Passwd, Record, claimed_name};
use crate::{Error, Escaped, Key, Map, MapFile, Places, Store, scan};

/// Why `user` may have no keys, if she shares just one of her name and uid with a local account.
pub fn clash<'a>(
    user: &[u8],
    directories: impl Iterator<Item = Places<'a>>,
) -> Result<Option<String>, String> {
    let local = MapFile::new(Map::Passwd, Places::File(Path::new("/etc/passwd"))).even_untrusted();
    let local_uid = uids_claimed(&local, user)?.first().copied();
    for places in directories {
        let directory = MapFile::new(Map::Passwd, places);
        let path = || directory.path();
        let clash = match local_uid {
            Some(local_uid) => {
                let uids = uids_claimed(&directory, user)?;
                let differs = uids.iter().any(|&uid| uid.is_none() || uid != local_uid);
                differs.then(|| {
                    format!("another uid in {} than in /etc/passwd", Escaped::path(&path()))
                })
            }
            None => owner_of_her_uid(&directory, &local, user)?.map(|owner| {
                format!(
                    "the uid of the local account {} in {}",
                    Escaped(&owner),
                    Escaped::path(&path())
                )
            }),
        };
        if let Some(clash) = clash {
            let user = Escaped(user);
            return Ok(Some(format!(
                "{user} has {clash}, so its keys are withheld; --allow-local {user} would print them"
            )));
        }
    }
    Ok(None)
}

fn owner_of_her_uid(
    directory: &MapFile<'_>,
    local: &MapFile<'_>,
    user: &[u8],
) -> Result<Option<Vec<u8>>, String> {
    let uid_of =
        |line: &[u8]| Passwd::parse(line).ok().filter(|it| it.name == user).map(|it| it.uid);
    let uid = Store::new(Map::Passwd).first(directory.places, Key::Name(user), &uid_of);
    let Some(uid) = or_empty(directory, uid)? else { return Ok(None) };
    let line = or_empty(local, local.read(|text| scan::first(text, Key::Id(uid))))?;
    Ok(line.map(|line| claimed_name(&line).into()))
}

pub(crate) fn or_empty<T: Default>(
    file: &MapFile<'_>,
    found: crate::Result<T>,
) -> Result<T, String> {
    match found {
        Err(Error::Missing) => Ok(T::default()),
        other => other.map_err(|error| file.describe(error)),
    }
}

/// The uid on each line with this name, or `None` where the line is faulty. Such a line resolves
/// to nobody, but still shows that the directory has a user of that name.
fn uids_claimed(file: &MapFile<'_>, user: &[u8]) -> Result<Vec<Option<u32>>, String> {
    let uids = file.read(|text| {
        text.read_consistently(|| {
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
    or_empty(file, uids)
}
