//! What the last look at this node's sessions has left to the next, and to `status`.

use std::path::Path;

use anyhow::{Context, Result};
use nsscache_common::shown;
use serde::{Deserialize, Serialize};

use super::file::{SESSIONS, VERSION};
use super::surge::Surge;
use crate::fs::read_trusted;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SessionRecord {
    version: u32,
    pub surge: Surge,
    /// Why somebody who is shut out still has what `on_revoke` would end.
    pub problems: Vec<String>,
}

impl Default for SessionRecord {
    fn default() -> Self {
        Self { version: VERSION, surge: Surge::default(), problems: Vec::new() }
    }
}

impl SessionRecord {
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let file = SESSIONS.at(folder);
        let Some(json) = read_trusted(&file.path)? else { return Ok(None) };
        let record: Self = serde_json::from_slice(&json).with_context(|| shown(&file.path))?;
        file.check_version(record.version).map(|()| Some(record))
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        SESSIONS.at(folder).write_if_room(&serde_json::to_vec(self)?)
    }
}
