//! SUSE's packages have their settings in `/usr/etc`, and a file of the same name in `/etc` replaces each whole.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::fs::read_if_present;

/// `path` is below `/etc`.
pub fn path_of(path: &str) -> PathBuf {
    format!("/usr{path}").into()
}

pub fn read(path: &str) -> Result<Option<Vec<u8>>> {
    read_if_present(&path_of(path))
}

/// The file that its program reads for `path`.
pub fn in_force(path: &str) -> PathBuf {
    Some(path_of(path)).filter(|it| !Path::new(path).exists() && it.exists()).unwrap_or(path.into())
}
