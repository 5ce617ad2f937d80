//! What the directory had in common with this machine's own accounts before that was refused. It stays.
//!
//! The record is made once, from the maps that an older release or another program has left here.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Error, Result};
use bstr::ByteSlice;
use nix::unistd::geteuid;
use nsscache_common::access::{Clash, FOLDER, Facts, Files, Local};
use nsscache_common::record::{Group, Passwd};
use nsscache_common::{Escaped, Map, Places};

use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::is_replaceable;
use crate::maps::entries::Entries;
use crate::maps::folders::Cache;
use crate::state::SHARED;
use crate::system::sshd::KEY_COMMAND;
use crate::system::sshd_config;
use crate::system::sshd_process::Sshd;

const CACHE: Cache<'static> = Cache(Places::Standard);

/// A names map shows that this release has written here.
pub fn is_due() -> bool {
    CACHE.has(Map::Passwd) && !CACHE.has(Map::Names) && !SHARED.at(Path::new(FOLDER)).path.exists()
}

/// Mirrored accounts, those that the key command is told to allow, and all that is about groups.
pub fn present() -> Result<Vec<Clash>> {
    let local = Local::read().map_err(Error::msg)?;
    let [passwd, group] =
        [Map::Passwd, Map::Group].map(|map| Entries::read(&CACHE.file(map)).unwrap_or_default());
    let allowed = allowed_by_sshd();
    let mut all = Vec::new();
    for Passwd { name, uid, gid, .. } in passwd.records() {
        all.extend(
            local
                .clash_of_user(name, Some(uid))
                .filter(|it| it.is_usual() || allowed.iter().any(|it| it == name)),
        );
        all.extend(local.clash_of_gid(gid));
    }
    for Group { name, gid, .. } in group.records() {
        all.extend(local.namesake_of_group(name).into_iter().chain(local.clash_of_gid(gid)));
    }
    Ok(BTreeMap::from_iter(all.into_iter().map(|it| (it.key.clone(), it))).into_values().collect())
}

/// The names after the key command's `--allow-local`.
fn allowed_by_sshd() -> Vec<Vec<u8>> {
    let settings = sshd_config::settings(&Sshd::find(), &[]).unwrap_or_default();
    let words = Vec::from_iter(
        settings
            .into_iter()
            .filter(|it| it.keyword == KEY_COMMAND)
            .flat_map(|it| it.words.into_iter().take_while(|it| it != "--else")),
    );
    let apart = words.windows(2).filter(|it| it[0] == "--allow-local").map(|it| &it[1][..]);
    apart
        .chain(words.iter().filter_map(|it| it.strip_prefix(b"--allow-local=")))
        .map(Vec::from)
        .collect()
}

/// The other doors cannot see that flag, and have to give the same answer.
pub fn keep_allowed() -> Result<()> {
    let (file, files) = (SHARED.at(Path::new(FOLDER)), Files::new(Places::Standard));
    let clash = |name: Vec<u8>| {
        files.local().ok()?.clash_of_user(&name, Some(files.account(&name).ok()??.uid))
    };
    let mut new = Vec::from_iter(allowed_by_sshd().into_iter().filter_map(clash));
    if new.is_empty() || !is_writable(&file.path) {
        return Ok(());
    }
    let old = file.read()?.unwrap_or_default();
    new.retain(|it| old.lines().all(|line| line != it.key));
    if new.is_empty() { Ok(()) } else { file.write(&[to_text(&new), old].concat()) }
}

pub fn to_text(clashes: &[Clash]) -> Vec<u8> {
    bstr::concat(clashes.iter().flat_map(|it| [&it.key[..], b"\n"]))
}

pub fn describe(clash: &Clash) -> String {
    let (kind, name) =
        (if clash.is_of_a_group() { "group" } else { "user" }, Escaped(&clash.local));
    format!(
        "the directory goes on sharing the local {kind} {name} here; for a new node, name it in a [[share]] of the policy"
    )
}

pub fn plan_keeping(changes: &mut Changes, notes: &dyn Notes) -> Result<()> {
    let path = SHARED.at(Path::new(FOLDER)).path;
    if !is_due() || !is_writable(&path) {
        return Ok(());
    }
    let clashes = present()?;
    std::collections::BTreeSet::from_iter(clashes.iter().map(describe))
        .iter()
        .for_each(|it| notes.warn(it));
    SHARED.at(Path::new(FOLDER)).plan(changes, Some(to_text(&clashes)))
}

pub fn keep_present(notes: &dyn Notes) -> Result<()> {
    let mut changes = Changes::default();
    plan_keeping(&mut changes, notes).and_then(|()| changes.apply(notes))
}

/// For maps that have come while this release was here.
pub fn keep_none() -> Result<()> {
    let file = SHARED.at(Path::new(FOLDER));
    if is_due() && is_writable(&file.path) { file.write(b"") } else { Ok(()) }
}

fn is_writable(path: &Path) -> bool {
    geteuid().is_root()
        && is_replaceable(if Path::new(FOLDER).exists() { path } else { Path::new(FOLDER) })
}
