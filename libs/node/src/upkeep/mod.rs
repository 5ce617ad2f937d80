//! What a node keeps beside its maps, so that every door decides rightly. Whatever changes the maps or
//! the rules calls this, so an upgrade needs no step of the operator's.

mod granted;
pub mod shared;

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result};
use nsscache_common::access::{Ends, FOLDER, folder_of_rules, public_ends_path};
use nsscache_common::clock::{day_of, now};
use nsscache_common::{Map, Places, Stamp};

use crate::Notes;
use crate::fs::changes::Changes;
use crate::fs::{Draft, FileAccess, is_replaceable, remove_if_present};
use crate::maps::folders::Cache;
use crate::policy::{Capabilities, Enforcer};
use crate::state::{APPLIED_POLICY, StateFile};
use crate::system::pam;
pub use granted::grantees;

/// Follows the maps of one folder.
pub struct Upkeep<'a> {
    folder: &'a Path,
    /// The stamps of the maps and the rules at the last good run.
    seen: Option<Vec<Option<Stamp>>>,
}

impl<'a> Upkeep<'a> {
    pub fn new(maps: &'a Path) -> Self {
        Self { folder: folder_of_rules(Places::Folder(maps)), seen: None }
    }

    /// Call it before the maps change. A failure holds up no revocation.
    pub fn before(&self, notes: &dyn Notes) {
        if self.is_standard() {
            shared::keep_present(notes).unwrap_or_else(|error| notes.warn(&format!("{error:#}")));
        }
    }

    /// Each part is done whatever becomes of the others.
    pub fn after(&mut self, notes: &dyn Notes) -> Result<()> {
        let (enforcer, stamps) = (Enforcer::new(self.folder, false, notes), self.stamps());
        if self.seen.as_ref() == Some(&stamps) {
            return Ok(());
        }
        let places = enforcer.places();
        let mut outcomes = vec![publish_ends(places)];
        if is_replaceable(&self.folder.join("any")) {
            outcomes.extend([enforcer.rebind(), granted::record(self.folder, places)]);
        }
        if self.is_standard() {
            outcomes.extend([shared::keep_none(), shared::keep_allowed(), hook_doors(notes)]);
        }
        outcomes.into_iter().collect::<Result<()>>().context("the maps are in place")?;
        self.seen = Some(stamps);
        Ok(())
    }

    fn is_standard(&self) -> bool {
        self.folder == Path::new(FOLDER)
    }

    fn stamps(&self) -> Vec<Option<Stamp>> {
        let cache =
            Cache(if self.is_standard() { Places::Standard } else { Places::Folder(self.folder) });
        let maps = [Map::Passwd, Map::Group, Map::Shadow, Map::Netgroup, Map::Names]
            .map(|map| cache.file(map).stamp().ok());
        let others = [&APPLIED_POLICY.at(self.folder).path, Path::new(pam::FOLDER)]
            .map(|it| Stamp::of_path(it).ok());
        maps.into_iter().chain(others).collect()
    }
}

/// Brings the checks to an enabled node that an older release has left without, and to a new service.
pub fn hook_doors(notes: &dyn Notes) -> Result<()> {
    if !StateFile::enabled().path.exists() {
        return Ok(());
    }
    let (node, mut changes) = (Capabilities::of(Path::new(FOLDER)), Changes::default());
    node.plan_pam(&mut changes, true)?;
    node.plan_live_groups(&mut changes, true)?;
    changes.apply(notes)?;
    changes.edits().for_each(|edit| notes.tell(&format!("{}: added our check", edit.path)));
    Ok(())
}

/// For another program's maps, tells those who may not read shadow whose account ends.
fn publish_ends(places: Places<'_>) -> Result<()> {
    let (cache, path) = (Cache(places), public_ends_path(places));
    if !is_replaceable(&path) {
        return Ok(());
    }
    let stamp = cache.file(Map::Shadow).stamp().ok().filter(|_| !cache.has(Map::Shutout));
    if stamp.is_some_and(|it| {
        Stamp::of_path(&path).is_ok_and(|copy| copy.mtime == it.mtime && copy.ctime > it.ctime)
    }) {
        return Ok(());
    }
    let (Ends(ends), today) =
        (stamp.and_then(|_| Ends::read(places).ok()).unwrap_or_default(), day_of(now()));
    let day = |day: i32| if day > today { day.to_string() } else { String::new() };
    let text = bstr::concat(ends.iter().filter_map(|(name, end)| {
        Some([name, &b"::"[..], day((*end)?).as_bytes(), b"\n"].concat())
    }));
    let Some(stamp) = stamp.filter(|_| !text.is_empty()) else {
        return if path.exists() { remove_if_present(&path).map(drop) } else { Ok(()) };
    };
    let mtime = UNIX_EPOCH + Duration::from_nanos(stamp.mtime.unsigned_abs());
    Draft::write(&path, &text, &FileAccess::of_caller(0o644))?.put_in_place_as_of(mtime).map(drop)
}
