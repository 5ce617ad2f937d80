//! What a node remembers of a job, so that its steps share one file of tickets.
//!
//! Root's folder has two files for each job: `JOB`, its state, which is locked while it or the
//! tickets change, and `JOB.steps`, on which each running step holds a shared lock.

use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nsscache_common::shown;
use nsscache_node::fs::remove_if_present;
use serde::{Deserialize, Serialize};

const FOLDER: &str = "/run/nsscache-krb";
const HEADING: &[u8] = b"nsscache-job 1\n";

#[derive(Default, Serialize, Deserialize)]
pub struct JobState {
    pub uid: u32,
    pub file: PathBuf,
    /// When the ticket in the file ends, or 0 if there is none.
    pub expires: u64,
    /// How many tickets the file has had.
    pub serial: u64,
    /// When to ask the keeper next.
    pub due: u64,
    /// Until then, one of the steps is asking.
    pub claimed_until: u64,
    /// How many tries in a row have got no ticket.
    pub failures: u32,
}

pub struct LockedState {
    job: u32,
    file: File,
}

impl LockedState {
    pub fn create(job: u32) -> Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(FOLDER).context(FOLDER)?;
        Self::lock(job, true).context(FOLDER)
    }

    /// Returns `None` once the job has ended.
    pub fn open(job: u32) -> Result<Option<Self>> {
        match Self::lock(job, false) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            locked => locked.map(Some).context(FOLDER),
        }
    }

    fn lock(job: u32, creates: bool) -> io::Result<Self> {
        loop {
            let file = open(&path(job, ""), creates)?;
            file.lock()?;
            // It may have been removed before it was locked.
            if file.metadata()?.nlink() > 0 {
                return Ok(Self { job, file });
            }
        }
    }

    /// Returns `None` if the file is new or damaged.
    pub fn read(&mut self) -> Option<JobState> {
        let mut text = Vec::new();
        self.file.read_to_end(&mut text).ok()?;
        let line = text.strip_prefix(HEADING)?.split(|&byte| byte == b'\n').next()?;
        serde_json::from_slice(line).ok()
    }

    /// A killed step leaves the state whole: this is one write, and what follows it is ignored.
    pub fn write(&self, state: &JobState) -> Result<()> {
        let text = [HEADING, &serde_json::to_vec(state)?, b"\n"].concat();
        self.file.write_all_at(&text, 0).with_context(|| shown(&path(self.job, "")))
    }

    /// The job counts as running here while the result is open.
    pub fn register_step(&self) -> Result<File> {
        let steps = open(&path(self.job, ".steps"), true).context(FOLDER)?;
        steps.lock_shared()?;
        Ok(steps)
    }

    pub fn has_steps(&self) -> bool {
        File::open(path(self.job, ".steps")).is_ok_and(|steps| steps.try_lock().is_err())
    }

    pub fn remove(self) -> Result<()> {
        remove_if_present(&path(self.job, ".steps"))?;
        remove_if_present(&path(self.job, "")).map(drop)
    }
}

pub fn jobs() -> Vec<u32> {
    let entries = fs::read_dir(FOLDER).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Where the library may write a cache, out of every user's reach.
pub fn scratch() -> io::Result<tempfile::TempDir> {
    tempfile::tempdir_in(FOLDER)
}

fn path(job: u32, suffix: &str) -> PathBuf {
    Path::new(FOLDER).join(format!("{job}{suffix}"))
}

fn open(path: &Path, creates: bool) -> io::Result<File> {
    File::options().read(true).write(true).create(creates).truncate(false).mode(0o600).open(path)
}
