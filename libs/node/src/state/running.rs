//! The sign that a sync is under way, by which others can tell that it was killed or hangs.
//!
//! It is an empty file that the run keeps locked, and whose mtime is the run's deadline. So it takes
//! no room on a full disk, and the kernel unlocks it however the run dies.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use nsscache_common::shown;

use super::outcome;
use crate::fs::FileAccess;
use crate::fs::{Draft, create_folder, remove_stale_drafts};

const FILE: &str = ".nsscache-running-1";

pub const KILLED: &str = "it was killed, or the machine went down, before its end";

pub struct Running {
    path: PathBuf,
    _locked: File,
}

#[derive(PartialEq)]
pub enum Trouble {
    Killed,
    Overdue,
}

impl Running {
    pub fn start(folder: &Path, time_limit: Duration) -> Result<Self> {
        create_folder(folder).with_context(|| shown(folder))?;
        outcome::check_is_readable(folder)?;
        // Or a run that is killed each time would look well whenever the next is under way.
        if trouble(folder) == Some(Trouble::Killed) {
            outcome::record_failure(folder, KILLED)?;
        }
        let path = folder.join(FILE);
        remove_stale_drafts(&path);
        let draft = Draft::write(&path, b"", &FileAccess::of_caller(0o644));
        let locked =
            draft.and_then(|draft| draft.put_in_place_as_of(SystemTime::now() + time_limit));
        Ok(Self { _locked: locked.with_context(|| shown(&path))?, path })
    }

    /// Takes away the sign of a killed run, once a later one has made up for it.
    pub(crate) fn clear(folder: &Path) {
        let _ = fs::remove_file(folder.join(FILE));
    }

    /// Unless its outcome has been recorded, the sign stays, as that of a killed run does.
    pub fn end(self, is_recorded: bool) {
        if is_recorded {
            let _ = fs::remove_file(&self.path);
        }
    }
}

pub fn trouble(folder: &Path) -> Option<Trouble> {
    let sign = File::open(folder.join(FILE)).ok()?;
    let is_unlocked = sign.try_lock_shared().is_ok();
    // A run that has just ended well has removed it.
    let metadata = sign.metadata().ok().filter(|metadata| metadata.nlink() > 0)?;
    if is_unlocked {
        Some(Trouble::Killed)
    } else {
        (metadata.modified().ok()? < SystemTime::now()).then_some(Trouble::Overdue)
    }
}
