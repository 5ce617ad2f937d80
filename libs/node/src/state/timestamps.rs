//! nsscache's two timestamps of each map: when it was last synced, and when it last changed.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use nsscache_common::{Map, shown};

use super::StateFile;
use crate::fs::{Draft, remove_stale_drafts};

/// `kind` is `update` or `modify`.
pub fn read(folder: &Path, map: Map, kind: &str) -> Result<Option<SystemTime>> {
    let file = StateFile::timestamp(folder, map, kind);
    let parse = |text: Vec<u8>| humantime::parse_rfc3339(String::from_utf8_lossy(&text).trim());
    file.read()?.map(parse).transpose().with_context(|| shown(&file.path))
}

pub fn drafts(folder: &Path, map: Map, time: SystemTime, is_changed: bool) -> Result<Vec<Draft>> {
    let text = format!("{}\n", humantime::format_rfc3339_seconds(time));
    let [update, modify] = ["update", "modify"].map(|kind| StateFile::timestamp(folder, map, kind));
    remove_stale_drafts(&modify.path);
    let modify = Some(modify).filter(|file| is_changed || !file.path.exists());
    [update].into_iter().chain(modify).map(|file| file.draft(text.as_bytes())).collect()
}
