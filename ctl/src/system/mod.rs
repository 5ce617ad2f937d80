//! The programs and settings of the machine that a login passes through.

pub mod nscd;
pub mod nsswitch;
pub mod programs;
pub mod sshd;
pub mod sshd_config;
pub mod sudoers;

use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result};

use crate::output::shown;

/// A file of settings, or `None` if there is none.
///
/// Each byte becomes one character, so that comments in any encoding come back from [`to_bytes`]
/// as they were.
pub fn read_settings(path: impl AsRef<Path>) -> Result<Option<String>> {
    Ok(read_if_present(path.as_ref())?.as_deref().map(from_bytes))
}

pub fn read_if_present(path: &Path) -> Result<Option<Vec<u8>>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        read => read.map(Some).with_context(|| shown(path)),
    }
}

pub fn from_bytes(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

pub fn to_bytes(settings: &str) -> Vec<u8> {
    settings.chars().map(|character| character as u8).collect()
}
