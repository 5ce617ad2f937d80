//! Printing that goes on when the reader has gone, so that `| head` cannot leave work half done.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use nsscache_common::{MapFile, shown};
use nsscache_delivery::feed::{Feed, Published};
use nsscache_delivery::kubernetes::Stored;
use nsscache_node::Notes;
use nsscache_node::install::indexer::{Action, Indexed};
use nsscache_node::install::watcher::WatchNotes;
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

/// Prints what a verb is run for, so that here a failure counts. A reader that has gone is none.
pub fn report(text: &str) -> Result<()> {
    let mut output = io::stdout();
    match output.write_all(text.as_bytes()).and_then(|()| output.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        written => written.context("writing the report"),
    }
}

pub fn report_json(value: &impl Serialize) -> Result<()> {
    report(&(serde_json::to_string_pretty(value)? + "\n"))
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

pub fn say_published(feed: &Feed<'_>) {
    if let Some(Published { serial, bytes }) = &feed.published {
        let action = bytes.map_or("unchanged".into(), |bytes| format!("{bytes} bytes written"));
        say!("feed {}: serial {serial}, {action}", feed.address());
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

impl WatchNotes for Printer {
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
