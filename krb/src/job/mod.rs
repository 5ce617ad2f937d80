//! A job's ticket on a node, from its first step to its end.

mod file;
mod state;
pub mod step;

use std::fs;
use std::path::Path;

use anyhow::Result;
use nsscache_node::fs::remove_if_present;

use state::LockedState;

pub fn end(job: u32) -> Result<()> {
    LockedState::open(job)?.map_or(Ok(()), discard)
}

fn discard(mut locked: LockedState) -> Result<()> {
    let removed = locked.read().map_or(Ok(false), |state| remove_if_present(&state.file));
    locked.remove().and(removed).map(drop)
}

/// Removes the files of jobs that have no step running here. If such a job starts another step
/// after all, that step gets a new file.
pub fn sweep(ticket_dir: &Path) -> Result<()> {
    let end = |job| LockedState::open(job)?.filter(|it| !it.has_steps()).map_or(Ok(()), discard);
    let mut outcome = state::jobs().into_iter().map(end).fold(Ok(()), Result::and);
    // A job's state does not outlive a reboot, and its file of tickets may.
    for entry in fs::read_dir(ticket_dir)?.flatten() {
        if let Some(job) = entry.file_name().to_str().and_then(file::job_of)
            && LockedState::open(job)?
                .and_then(|mut it| it.read())
                .is_none_or(|it| it.file != entry.path())
        {
            outcome = outcome.and(remove_if_present(&entry.path()).map(drop));
        }
    }
    outcome
}
