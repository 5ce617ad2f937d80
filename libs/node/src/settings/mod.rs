//! What `enable` puts on a machine and `disable` takes off it.

mod disable;
mod enable;
pub mod pull_service;
pub mod sshd_hook;
mod unread;

use anyhow::{Context, Result};
use nsscache_common::Map;

use crate::Notes;
use crate::fs::changes::Changes;
use crate::system::{nscd, nsswitch, sshd};
pub use disable::disable;
pub use enable::{Options, enable};
pub use unread::{Unread, unread_files};

/// Tells the running daemons of changes that have been made. The files are right whatever they say.
pub fn announce(changes: &Changes, notes: &dyn Notes) -> bool {
    let mut outcomes = Vec::new();
    if changes.touches(nsswitch::PATH) {
        outcomes.extend(Map::ALL.map(nscd::flush));
    }
    if sshd_hook::is_touched_by(changes) && sshd::is_installed() {
        let reloaded = sshd::reload().context("sshd was not reloaded");
        outcomes.push(reloaded.map(|was_running| {
            notes.tell(if was_running {
                "reloaded sshd"
            } else {
                "found no running sshd to reload"
            })
        }));
    }
    let failures = outcomes.into_iter().filter_map(Result::err);
    failures.inspect(|failure| notes.complain(&format!("{failure:#}"))).count() == 0
}

#[cfg(test)]
mod tests;
