//! The marker of a sync or pull that is under way, by which others can tell that it died or hangs.
//!
//! It is an empty file that the run keeps locked, and whose mtime is the run's deadline. So it takes
//! no space on a full disk, and the kernel unlocks it however the run dies.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::file::{OUTCOMES, RUN_MARKER};
use super::outcome;

pub const ABANDONED: &str = "it was killed, or the machine went down, before its end";

pub struct Running {
    marker: PathBuf,
    _locked: File,
}

#[derive(PartialEq)]
pub enum Unfinished {
    /// The run is over, and has recorded no outcome.
    Abandoned,
    Overdue,
}

impl Running {
    pub fn start(folder: &Path, time_limit: Duration) -> Result<Self> {
        // An outcome that cannot be read stops the run before it changes anything.
        OUTCOMES.at(folder).read()?;
        // A run that dies each time must not look well whenever the next is under way.
        if unfinished(folder) == Some(Unfinished::Abandoned) {
            outcome::record_failure(folder, ABANDONED)?;
        }
        let marker = RUN_MARKER.at(folder);
        let locked = marker.draft(b"")?.put_in_place_as_of(SystemTime::now() + time_limit)?;
        Ok(Self { marker: marker.path, _locked: locked })
    }

    /// Unless the run's outcome has been recorded, the marker stays, as that of a killed run does.
    pub fn end(self, is_recorded: bool) {
        if is_recorded {
            let _ = fs::remove_file(&self.marker);
        }
    }
}

/// Takes away the marker of an abandoned run, once a later one has made up for it.
pub(crate) fn clear(folder: &Path) {
    let _ = fs::remove_file(RUN_MARKER.at(folder).path);
}

pub fn unfinished(folder: &Path) -> Option<Unfinished> {
    let marker = File::open(RUN_MARKER.at(folder).path).ok()?;
    let is_unlocked = marker.try_lock_shared().is_ok();
    // A run that has just ended well has removed it.
    let metadata = marker.metadata().ok().filter(|metadata| metadata.nlink() > 0)?;
    if is_unlocked {
        Some(Unfinished::Abandoned)
    } else {
        (metadata.modified().ok()? < SystemTime::now()).then_some(Unfinished::Overdue)
    }
}

/// Whether the last run failed or died, and so may have left nscd with old answers.
pub(crate) fn has_last_run_failed(folder: &Path) -> bool {
    outcome::read(folder).map_or(true, |last| last.values().any(|it| it.failure.is_some()))
        || unfinished(folder).is_some()
}
