//! Which generation of a feed this machine has pulled or published. It is for `status`, which need not be
//! root's.

use std::path::Path;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::file::FEED_SERIAL;

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Serial {
    pub serial: u64,
    pub rolled_back_to: Option<u64>,
}

impl Serial {
    pub fn read(folder: &Path) -> Option<Self> {
        serde_json::from_slice(&FEED_SERIAL.at(folder).read().ok()??).ok()
    }

    pub fn record(self, folder: &Path) -> Result<()> {
        if Self::read(folder) == Some(self) {
            return Ok(());
        }
        FEED_SERIAL.at(folder).write_if_room(&serde_json::to_vec(&self)?)
    }
}
