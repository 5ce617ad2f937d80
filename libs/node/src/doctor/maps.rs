//! The cache files, where a login looks for them.

use std::collections::HashMap;
use std::path::Path;

use nix::errno::Errno;
use nsscache_common::access::{Files, authority};
use nsscache_common::record::Passwd;
use nsscache_common::{Error, Escaped, Map, MapFile, Places, Skipped, count, shown, skipped_lines};

use super::steps::{AS_ROOT, ENABLE, Steps};
use crate::fs::folder_of;
use crate::health::{HiddenMap, NO_USERS};
use crate::install::derived::{Derived, sudo};
use crate::maps::entries::Entries;
use crate::maps::index_state::IndexState;
use crate::system::{sshd, sudoers};

const STEP: &str = "files";
const REWRITE: &str = "write the file again";

/// sshd, su and sudo pass on no `NSSCACHE_DIR`.
pub fn file(map: Map) -> MapFile<'static> {
    MapFile::new(map, Places::Standard)
}

/// A map that cannot be read counts as empty, since it fails a step of its own.
pub fn entries(map: Map) -> Entries {
    Entries::read(&file(map)).unwrap_or_default()
}

pub fn check(steps: &mut Steps) {
    for file in Map::ALL.map(file) {
        check_text(&file, steps);
        if file.open().is_ok() {
            check_derived_files(&file, steps);
        }
        if let Some(hidden) = HiddenMap::of(&file) {
            let fix = "remove the one that is not kept up to date";
            steps.fail_if(hidden.is_fault, STEP, hidden.describe(), fix);
        }
    }
}

fn check_text(file: &MapFile<'_>, steps: &mut Steps) {
    let (map, path) = (file.map, shown(&file.path()));
    let read = file.read(|text| {
        Ok((text.stamp(), skipped_lines(text, |_| true)?, IndexState::best(file, text)))
    });
    match read {
        Ok((stamp, ..)) if map.about().is_basic && stamp.mode & 0o004 == 0 => {
            let fault = "is not world-readable, so users cannot look up their own names";
            steps.fail(STEP, format!("{path} {fault}"), format!("chmod 644 {path}"));
        }
        Ok((_, skipped, _)) if !skipped.is_empty() => {
            let (lines, Skipped { line, cause }) = (count(skipped.len(), "line"), skipped[0]);
            let detail =
                format!("{path} has {lines} that lookups skip, first line {line}: {cause}");
            steps.warn(STEP, detail, "see `nsscachectl check`");
        }
        Ok((.., index @ (IndexState::Current | IndexState::Missing))) => {
            steps.ok(STEP, format!("{path}, index {}", index.name()))
        }
        Ok((.., index)) => {
            let detail = format!("{path}, index {}: lookups are right but slower", index.name());
            steps.warn(STEP, detail, "run `nsscachectl index`");
        }
        Err(Error::Missing) => report_missing(map, steps),
        Err(Error::System(Errno::EACCES)) if map.is_secret() => {
            steps.warn(STEP, format!("{path} is not checked"), AS_ROOT)
        }
        Err(error @ (Error::WrongOwner(_) | Error::WorldWritable)) => {
            let fix = format!("chown root {path}; chmod go-w {path}");
            steps.fail(STEP, format!("{path}: {error}"), fix);
        }
        Err(error) => steps.fail(STEP, format!("{path}: {error}"), REWRITE),
    }
}

fn check_derived_files(file: &MapFile<'_>, steps: &mut Steps) {
    let path = file.path();
    for problem in Derived::of(file.map, folder_of(&path)).iter().flat_map(Derived::problems) {
        steps.fail(STEP, problem, "see docs/reference/more-maps.md");
    }
    if file.map == Map::Sudoers && sudoers::is_installed() && !Path::new(sudo::DROP_IN).exists() {
        let why = sudoers::why_files_are_unread().map(|why| format!(": {why}")).unwrap_or_default();
        steps.warn(STEP, format!("sudo may not read the rules of {}{why}", shown(&path)), ENABLE);
    }
}

/// Checks that there are users and, with `checks_uids`, that none has a local account's uid.
pub fn check_users(checks_uids: bool, steps: &mut Steps) {
    // A map that cannot be read has failed a step of its own.
    let Ok(directory) = Entries::read(&file(Map::Passwd)) else { return };
    if directory.records::<Passwd<'_>>().next().is_none() {
        steps.fail(STEP, format!("{} {NO_USERS}", shown(&file(Map::Passwd).path())), REWRITE);
    }
    let (local, mut local_names) = (Entries::local(Map::Passwd), HashMap::<_, Vec<_>>::new());
    for user in local.records::<Passwd<'_>>() {
        local_names.entry(user.uid).or_default().push(user.name);
    }
    let mut clashes = directory.records::<Passwd<'_>>().filter_map(|user| {
        let names = local_names.get(&user.uid).filter(|names| !names.contains(&user.name))?;
        Some((Escaped(user.name), Escaped(names[0])))
    });
    if checks_uids && let Some((user, local)) = clashes.next() {
        let others = count(clashes.count(), "other user");
        let detail =
            format!("{user} has the uid of the local account {local}, and {others} that of one");
        let fix = "give one of each pair another uid; `nsscachectl check` lists them";
        steps.fail(STEP, detail, fix);
    }
}

fn report_missing(map: Map, steps: &mut Steps) {
    let is_fatal = match map {
        Map::Passwd | Map::Group => true,
        Map::Sshkey
            if sshd::is_installed()
                && authority::keys(&Files::new(Places::Standard)).is_empty() =>
        {
            true
        }
        // The steps for a user show whether she needs a shadow entry.
        Map::Shadow => false,
        Map::Sshkey | Map::Gshadow | Map::Host | Map::Netgroup | Map::Automount => return,
        Map::Sudoers | Map::Subuid | Map::Subgid | Map::Origin => return,
        Map::Shutout | Map::Names | Map::Identity | Map::Access => return,
    };
    let detail = format!("{}.cache is missing from /etc and /etc/nsscache", map.name());
    let fix = format!("add {} to the maps that are synced or mounted", map.name());
    steps.fail_if(is_fatal, STEP, detail, fix);
}
