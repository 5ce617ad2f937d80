//! The cache files, where a login looks for them.

use std::collections::HashMap;
use std::path::Path;

use crate::fs::folder_of;
use crate::install::derived::{Derived, sudo};
use crate::maps::entries::Entries;
use crate::maps::index_state::IndexState;
use crate::status::health::{HiddenMap, NO_USERS};
use crate::system::{sshd, sudoers};
use nix::errno::Errno;
use nsscache_common::record::Passwd;
use nsscache_common::{Error, Escaped, Map, MapFile, Places, count, shown, skipped_lines};

use super::{AS_ROOT, ENABLE, Steps, Verdict};

/// sshd, su and sudo pass on no `NSSCACHE_DIR`.
pub fn file(map: Map) -> MapFile<'static> {
    MapFile::new(map, Places::Standard)
}

pub fn check(steps: &mut Steps) {
    for map in Map::ALL {
        let (file, path) = (file(map), shown(&file(map).path()));
        let read = file.read(|text| {
            Ok((text.stamp(), skipped_lines(text, |_| true)?, IndexState::best(&file, text)))
        });
        match read {
            Ok((stamp, ..)) if map.about().is_basic && stamp.mode & 0o004 == 0 => {
                steps.fail(
                    "files",
                    format!(
                        "{path} is not world-readable, so users cannot look up their own names"
                    ),
                    format!("chmod 644 {path}"),
                );
            }
            Ok((_, skipped, _)) if !skipped.is_empty() => {
                let (lines, first) = (count(skipped.len(), "line"), skipped[0]);
                let detail = format!(
                    "{path} has {lines} that lookups skip, first line {}: {}",
                    first.line, first.cause
                );
                steps.warn("files", detail, "see `nsscachectl check`");
            }
            Ok((.., index @ (IndexState::Current | IndexState::Missing))) => {
                steps.ok("files", format!("{path}, index {}", index.name()))
            }
            Ok((.., index)) => steps.warn(
                "files",
                format!("{path}, index {}: lookups are right but slower", index.name()),
                "run `nsscachectl index`",
            ),
            Err(Error::Missing) => report_missing(map, steps),
            Err(Error::System(Errno::EACCES)) if map.is_secret() => {
                steps.warn("files", format!("{path} is not checked"), AS_ROOT)
            }
            Err(error @ (Error::WrongOwner(_) | Error::WorldWritable)) => {
                steps.fail(
                    "files",
                    format!("{path}: {error}"),
                    format!("chown root {path}; chmod go-w {path}"),
                );
            }
            Err(error) => steps.fail("files", format!("{path}: {error}"), "write the file again"),
        }

        if file.open().is_ok() {
            let problems = Derived::of(map, folder_of(&file.path())).map(|it| it.problems());
            problems
                .iter()
                .flatten()
                .for_each(|it| steps.fail("files", it, "see docs/reference/more-maps.md"));
            if map == Map::Sudoers && sudoers::is_installed() && !Path::new(sudo::DROP_IN).exists()
            {
                steps.warn("files", format!("sudo may not read the rules of {path}"), ENABLE);
            }
        }
        if let Some(hiding) = HiddenMap::of(&file) {
            let verdict = if hiding.is_fault { Verdict::Fail } else { Verdict::Warn };
            steps.fault(
                verdict,
                "files",
                hiding.describe(),
                "remove the one that is not kept up to date",
            );
        }
    }
}

/// With `of_all`, also whether any of them has a local account's uid.
pub fn check_users(of_all: bool, steps: &mut Steps) {
    // A map that cannot be read has failed a step of its own.
    let Ok(directory) = Entries::read(&file(Map::Passwd)) else { return };
    if directory.records::<Passwd<'_>>().next().is_none() {
        steps.fail(
            "files",
            format!("{} {NO_USERS}", shown(&file(Map::Passwd).path())),
            "write the file again",
        );
    }
    let local = Entries::local(Map::Passwd);
    let mut names_by_uid = HashMap::<_, Vec<_>>::new();
    local
        .records()
        .for_each(|user: Passwd<'_>| names_by_uid.entry(user.uid).or_default().push(user.name));
    let mut clashes = directory.records::<Passwd<'_>>().filter(|_| of_all).filter_map(|user| {
        Some((
            user.name,
            names_by_uid.get(&user.uid).filter(|names| !names.contains(&user.name))?[0],
        ))
    });
    if let Some((user, local)) = clashes.next() {
        let (user, local, others) =
            (Escaped(user), Escaped(local), count(clashes.count(), "other user"));
        let detail =
            format!("{user} has the uid of the local account {local}, and {others} that of one");
        steps.fail(
            "files",
            detail,
            "give one of each pair another uid; `nsscachectl check` lists them",
        );
    }
}

fn report_missing(map: Map, steps: &mut Steps) {
    let verdict = match map {
        Map::Gshadow
        | Map::Host
        | Map::Netgroup
        | Map::Automount
        | Map::Sudoers
        | Map::Subuid
        | Map::Subgid
        | Map::Origin => return,
        Map::Sshkey if !sshd::is_installed() => return,
        // Whether its lack matters shows for each user.
        Map::Shadow => Verdict::Warn,
        Map::Passwd | Map::Group | Map::Sshkey => Verdict::Fail,
    };
    let name = map.name();
    steps.fault(
        verdict,
        "files",
        format!("{name}.cache is missing from /etc and /etc/nsscache"),
        format!("add {name} to the maps that are synced or mounted"),
    );
}
