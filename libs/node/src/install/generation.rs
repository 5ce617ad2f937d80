//! The drafts that turn one set of map files into another.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nsscache_common::{Map, shown};
use nsscache_generation::{Texts, steps};

use crate::fs::FileAccess;
use crate::fs::{Draft, remove_stale_drafts};

/// Where a map's text goes, and who may read it.
pub struct Spot {
    pub map: Map,
    pub path: PathBuf,
    pub access: FileAccess,
}

/// In the order in which they are to be put in place. A file that is right already gets none.
pub fn write(spots: &[Spot], old: &Texts, new: &Texts) -> Result<Vec<(Map, Draft)>> {
    let mut steps = steps(|map| old.get(&map).map(Vec::as_slice), new);
    for Spot { map, path, access } in spots {
        remove_stale_drafts(path);
        let is_due = steps.iter().any(|(due, _)| due == map);
        if !is_due && !FileAccess::at(path).is_ok_and(|found| found == *access) {
            steps.extend(new.get(map).map(|text| (*map, text.into())));
        }
    }
    let mut drafts = Vec::new();
    for (map, text) in steps {
        for Spot { path, access, .. } in spots.iter().filter(|to| to.map == map) {
            drafts.push((map, Draft::write(path, &text, access).with_context(|| shown(path))?));
        }
    }
    Ok(drafts)
}
