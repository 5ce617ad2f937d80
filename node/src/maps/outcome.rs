//! How the last runs of `sync` went, kept beside the maps for `status`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result};
use nsscache_common::{Map, shown};
use serde::{Deserialize, Serialize};

use crate::access::Access;
use crate::replace::{create_folder, remove_litter, replace};

const FILE: &str = ".nsscache-sync";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// Seconds since 1970.
    pub last_success: Option<u64>,
    /// Why the last run failed, if it did.
    pub failure: Option<String>,
}

/// By the map's name. It is empty where no sync runs.
pub fn read(folder: &Path) -> BTreeMap<String, Outcome> {
    fs::read(folder.join(FILE))
        .ok()
        .and_then(|json| serde_json::from_slice(&json).ok())
        .unwrap_or_default()
}

/// Each map comes with its folder. A run of all the maps also forgets those that are no longer synced.
pub fn record(maps: &[(Map, &Path)], is_of_all_maps: bool, result: &Result<()>) -> Result<()> {
    let now = SystemTime::now().duration_since(UNIX_EPOCH)?.as_secs();
    let mut folders: Vec<_> = maps.iter().map(|&(_, folder)| folder).collect();
    folders.dedup();
    for folder in folders {
        let names = || maps.iter().filter(|(_, own)| *own == folder).map(|(map, _)| map.name());
        let mut outcomes = read(folder);
        outcomes.retain(|name, _| !is_of_all_maps || names().any(|synced| synced == name));
        for name in names() {
            let outcome = outcomes.entry(name.into()).or_default();
            outcome.failure = result.as_ref().err().map(|error| format!("{error:#}"));
            outcome.last_success = result.as_ref().ok().map(|()| now).or(outcome.last_success);
        }
        let (path, json) = (folder.join(FILE), serde_json::to_vec(&outcomes)?);
        remove_litter(&path);
        let replaced =
            create_folder(folder).and_then(|()| replace(&path, &json, &Access::of_caller(0o644)));
        // A full disk has no room for a new file, but the old one has a block of its own.
        replaced
            .or_else(|error| overwrite(&path, &json).or(Err(error)))
            .with_context(|| shown(&path))?;
    }
    Ok(())
}

fn overwrite(path: &Path, content: &[u8]) -> std::io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}
