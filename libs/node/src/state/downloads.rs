//! Copies of what a source has sent, so that an unchanged file is not fetched again.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nsscache_common::shown;

use crate::fs::FileAccess;
use crate::fs::{Draft, create_folder, remove_stale_drafts};

fn path_of(folder: &Path, name: &str) -> PathBuf {
    folder.join(format!(".nsscache-fetched-1-{name}"))
}

pub fn read(folder: &Path, name: &str) -> Option<Vec<u8>> {
    fs::read(path_of(folder, name)).ok()
}

/// A copy can hold password hashes.
pub fn write(folder: &Path, name: &str, content: &[u8]) -> Result<()> {
    let path = path_of(folder, name);
    create_folder(folder).with_context(|| shown(folder))?;
    remove_stale_drafts(&path);
    Draft::write(&path, content, &FileAccess::of_caller(0o600))
        .with_context(|| shown(&path))?
        .put_in_place()
}
