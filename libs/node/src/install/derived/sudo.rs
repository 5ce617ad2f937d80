//! The copy of the sudoers map that sudo reads. Only what this machine's visudo has passed gets there.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use nsscache_common::shown;

use crate::fs::FileAccess;
use crate::fs::changes::Changes;
use crate::system::sudoers;

/// Of two rules sudo takes the later, so the node's policy and `--sudo-group` come after it.
pub const DROP_IN: &str = "/etc/sudoers.d/05-nsscache-directory";

/// sudo passes over a folder that is missing, but not over a file.
pub fn folder_for(text: &Path) -> PathBuf {
    text.with_extension("cache.d")
}

fn copy_of(text: &Path) -> PathBuf {
    folder_for(text).join("rules")
}

pub(super) fn plan(text: Option<Vec<u8>>, path: &Path, changes: &mut Changes) -> Result<()> {
    if !geteuid().is_root() {
        return Ok(());
    }
    let rules = text.filter(|_| sudoers::is_installed());
    changes.write(copy_of(path), rules, FileAccess::of_root(0o440))
}

pub(super) fn check(changes: &Changes, path: &Path) -> Result<()> {
    let checked =
        changes.new_content(&shown(&copy_of(path))).map_or(Ok(()), sudoers::check_for_this_sudo);
    checked.with_context(|| format!("sudo keeps its old rules, and not those of {}", shown(path)))
}
