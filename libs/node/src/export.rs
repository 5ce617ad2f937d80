//! Plain `passwd` and `group` files, for programs that load no module.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use nsscache_common::record::{Group, Passwd, Record, Skip};
use nsscache_common::{Error, Escaped, Map, MapFile, Places, shown};
use nsscache_generation::feed::without_hashes;

use crate::Notes;
use crate::fs::{Draft, FileAccess, create_folder, remove_stale_drafts};
use crate::health::NO_USERS;
use crate::maps::entries::Entries;

/// One line in normal form. `start` is all of it but a group's members.
struct Account<'a> {
    name: &'a [u8],
    id: u32,
    start: Vec<u8>,
    members: Vec<&'a [u8]>,
}

/// `local` has the `passwd` and `group` that come first. Returns how many entries each file has.
pub fn export(
    cache: Places<'_>,
    local: &Path,
    out: &Path,
    notes: &dyn Notes,
) -> Result<[(Map, usize); 2]> {
    let (mut drafts, mut counts) = (Vec::new(), [(Map::Passwd, 0), (Map::Group, 0)]);
    for (map, count) in &mut counts {
        let [own, path] = [local, out].map(|folder| folder.join(map.name()));
        refuse_local_accounts(&path, [&own, &Path::new("/etc").join(map.name())])?;
        let files =
            [MapFile::new(*map, Places::File(&own)).even_untrusted(), MapFile::new(*map, cache)];
        let text;
        (text, *count) = merged(&files, notes)?;
        create_folder(out)?;
        remove_stale_drafts(&path);
        if fs::read(&path).ok().as_ref() != Some(&text) {
            drafts.push(Draft::write(&path, &text, &FileAccess::of_caller(0o644))?);
        }
    }
    drafts.into_iter().try_for_each(Draft::put_in_place).map(|()| counts)
}

fn refuse_local_accounts(target: &Path, local: [&Path; 2]) -> Result<()> {
    let inode = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    let is_local = inode(target).is_some_and(|it| local.map(inode).contains(&Some(it)));
    ensure!(!is_local, "{} holds local accounts; export to another folder", shown(target));
    Ok(())
}

fn merged(files: &[MapFile<'_>; 2], notes: &dyn Notes) -> Result<(Vec<u8>, usize)> {
    let [map, _] = files.map(|file| file.map);
    let read = |file: &MapFile<'_>| match Entries::read(file) {
        Err(Error::Missing) if map == Map::Group => Ok(Entries::default()),
        read => read.with_context(|| shown(&file.path())),
    };
    let texts = [read(&files[0])?, read(&files[1])?];
    let has_users = texts[1].records::<Passwd<'_>>().next().is_some();
    ensure!(map != Map::Passwd || has_users, "{} {NO_USERS}", shown(&files[1].path()));

    let (mut accounts, mut positions) = (Vec::<Account<'_>>::new(), HashMap::new());
    for (file, entries) in files.iter().zip(&texts) {
        for (number, line) in entries.lines() {
            let warn = |why: &str| {
                notes.warn(&format!("{}:{number}: skipped: {why}", shown(&file.path())))
            };
            let mut account = match line.and_then(|line| account(map, line)) {
                Ok(account) => account,
                Err(Skip::Comment) => continue,
                Err(cause) => {
                    warn(&cause.to_string());
                    continue;
                }
            };
            let at = *positions.entry(account.name).or_insert(accounts.len());
            match accounts.get_mut(at) {
                None => accounts.push(account),
                Some(first) if first.id == account.id => {
                    account.members.retain(|member| !first.members.contains(member));
                    first.members.extend(account.members);
                }
                Some(_) => warn(&format!("an earlier {} has another id", Escaped(account.name))),
            }
        }
    }
    let line = |it: &Account<'_>| [&it.start[..], &it.members.join(&b','), b"\n"].concat();
    let text = bstr::concat(accounts.iter().map(line));
    Ok((without_hashes(map, &text).into(), accounts.len()))
}

fn account(map: Map, line: &[u8]) -> Result<Account<'_>, Skip> {
    if map == Map::Group {
        let Group { name, password, gid, members } = Group::parse(line)?;
        let start = [name, password, gid.to_string().as_bytes(), b""].join(&b':');
        return Ok(Account { name, id: gid, start, members: members.collect() });
    }
    let Passwd { name, password, uid, gid, gecos, home, shell } = Passwd::parse(line)?;
    let ids = format!("{uid}:{gid}");
    let start = [name, password, ids.as_bytes(), &gecos.replace(":", " "), home, shell].join(&b':');
    Ok(Account { name, id: uid, start, members: Vec::new() })
}
