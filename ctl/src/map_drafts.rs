//! The drafts that turn one set of map files into another.

use std::path::PathBuf;

use anyhow::{Context, Result};
use nsscache_common::Map;
use nsscache_sync::maps::{Texts, steps};

use crate::access::Access;
use crate::output::shown;
use crate::replace::{Draft, remove_litter};

/// Where a map's text goes, and who may read it.
pub struct Destination {
    pub map: Map,
    pub path: PathBuf,
    pub access: Access,
}

/// In the order in which they are to be put in place. A file that is right already gets none.
pub fn write(destinations: &[Destination], old: &Texts, new: &Texts) -> Result<Vec<(Map, Draft)>> {
    let mut steps = steps(|map| old.get(&map).map(Vec::as_slice), new);
    for Destination { map, path, access } in destinations {
        remove_litter(path);
        let is_due = steps.iter().any(|(due, _)| due == map);
        if !is_due && !Access::at(path).is_ok_and(|found| found == *access) {
            steps.extend(new.get(map).map(|text| (*map, text.into())));
        }
    }
    let mut drafts = Vec::new();
    for (map, text) in steps {
        for Destination { path, access, .. } in destinations.iter().filter(|to| to.map == map) {
            drafts.push((map, Draft::write(path, &text, access).with_context(|| shown(path))?));
        }
    }
    Ok(drafts)
}
