//! The copy of the sudoers map that sudo reads. Only the rules that this machine's visudo has passed get there.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use nix::unistd::geteuid;
use nsscache_common::shown;
use nsscache_generation::sudoers::without_refused;

use crate::fs::changes::Changes;
use crate::fs::{FileAccess, folder_of, is_read_only, read_if_present};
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

/// Gives the reason if it leaves rules out.
pub(super) fn plan(
    text: Option<Vec<u8>>,
    path: &Path,
    changes: &mut Changes,
) -> Result<Option<String>> {
    if !geteuid().is_root() {
        return Ok(None);
    }
    let (text, copy) = (text.filter(|_| sudoers::is_installed()), read_if_present(&copy_of(path))?);
    if is_read_only(folder_of(path)) {
        ensure!(
            copy.is_none() || copy == text,
            "sudo keeps its old rules, since the folder is read-only here"
        );
        return Ok(None);
    }
    let (rules, refused) = match text {
        Some(text) if Some(&text) != copy.as_ref() => {
            let (rules, refused) =
                without_refused(&text, &sudoers::check_for_this_sudo, &copy.unwrap_or_default());
            (Some(rules), refused)
        }
        text => (text, Vec::new()),
    };
    changes.write(copy_of(path), rules, FileAccess::of_root(0o440))?;
    Ok(sudoers::describe(&refused).map(|refused| format!("{}: {refused}", shown(path))))
}
