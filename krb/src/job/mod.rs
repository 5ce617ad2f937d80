//! A job's ticket on a node, from its first step to its end.

mod file;
mod record;
pub mod step;

use std::fs;
use std::path::Path;

use anyhow::Result;
use nsscache_node::fs::remove_if_present;

use record::Locked;

pub fn end(job: u32) -> Result<()> {
    Locked::open(job)?.map_or(Ok(()), discard)
}

fn discard(mut locked: Locked) -> Result<()> {
    let removed = locked.read().map_or(Ok(false), |record| remove_if_present(&record.file));
    locked.remove().and(removed).map(drop)
}

/// Removes the files of jobs that have no step running here. If such a job starts another step
/// after all, that step gets a new file.
pub fn sweep(ticket_dir: &Path) -> Result<()> {
    let sweep_job = |job| Locked::open(job)?.filter(|it| !it.has_steps()).map_or(Ok(()), discard);
    let mut outcome = record::jobs().into_iter().map(sweep_job).fold(Ok(()), Result::and);
    // The records do not outlive a reboot, and the files may.
    for entry in fs::read_dir(ticket_dir)?.flatten() {
        if let Some(job) = entry.file_name().to_str().and_then(file::job_of)
            && Locked::open(job)?
                .and_then(|mut it| it.read())
                .is_none_or(|it| it.file != entry.path())
        {
            outcome = outcome.and(remove_if_present(&entry.path()).map(drop));
        }
    }
    outcome
}
