//! Printing that goes on when the reader has gone, so that `| head` cannot leave work half done.

use anyhow::Result;
use nsscache_common::{MapFile, shown};
use nsscache_delivery::kubernetes::Stored;
use nsscache_node::Notes;
use nsscache_node::maps::indexer::{Action, Indexed};
use nsscache_node::maps::watcher::Watching;
use serde::Serialize;

macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($argument)*);
    }};
}

macro_rules! warn_on_stderr {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = std::io::stderr().write_all((format!($($argument)*) + "\n").as_bytes());
    }};
}

pub(crate) use {say, warn_on_stderr as warn};

pub fn warning(message: &str) {
    warn!("nsscachectl: warning: {message}");
}

pub fn say_json(value: &impl Serialize) -> Result<()> {
    say!("{}", serde_json::to_string_pretty(value)?);
    Ok(())
}

pub fn say_stored(stored: &[Stored], dry_run: bool) {
    for Stored { secret, bytes, is_changed } in stored {
        let action = match (is_changed, dry_run) {
            (false, _) => "unchanged",
            (true, false) => "written",
            (true, true) => "would be written",
        };
        say!("Secret {secret}: {bytes} bytes, {action}");
    }
}

/// Prints what the libraries have to say.
pub struct Printer;

impl Notes for Printer {
    fn tell(&self, news: &str) {
        say!("{news}");
    }

    fn complain(&self, problem: &str) {
        warn!("nsscachectl: {problem}");
    }
}

impl Watching for Printer {
    fn indexed(&self, file: &MapFile<'_>, indexed: &Indexed) {
        let text = shown(&file.path());
        for skipped in &indexed.skipped {
            warn!("{text}:{}: skipped: {}", skipped.line, skipped.cause);
        }
        if let Ok(Err(distrust)) = file.stamp().map(|stamp| stamp.check_trust()) {
            warn!("{text}: {distrust}");
        }
        let action = match indexed.action {
            Action::UpToDate => "up to date",
            Action::Built => "built",
            Action::WouldBuild => "would be built",
        };
        say!("{}: {action}", shown(&indexed.index));
    }
}
