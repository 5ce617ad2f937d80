//! Printing that goes on when the reader has gone, so that `| head` cannot leave work half done.

use std::fmt::Display;
use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result};
use nix::unistd::geteuid;
use nsscache_common::{MapFile, shown};
use nsscache_delivery::feed::{Feed, Published};
use nsscache_delivery::kubernetes::Stored;
use nsscache_node::Notes;
use nsscache_node::fs::{FileAccess, remove_stale_drafts, replace};
use nsscache_node::install::indexer::{Action, Indexed};
use nsscache_node::install::watcher::WatchNotes;
use serde::Serialize;

macro_rules! say {
    ($($argument:tt)*) => {{
        use std::io::Write;
        let _ = writeln!(std::io::stdout(), $($argument)*);
    }};
}

pub(crate) use say;

/// One write for the whole line keeps it apart from the lines of other threads.
fn say_on_stderr(line: String) {
    let _ = io::stderr().write_all((line + "\n").as_bytes());
}

/// An error is printed with its causes.
pub fn problem(message: impl Display) {
    say_on_stderr(format!("nsscachectl: {message:#}"));
}

pub fn warning(message: &str) {
    problem(format_args!("warning: {message}"));
}

pub fn warn_unless_root() {
    if !geteuid().is_root() {
        warning("not root, so no other user will trust the maps");
    }
}

/// Prints the result that a verb is run for, so a failed write is an error unless the reader has gone.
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

pub fn report_to_file(path: &Path, text: &str) -> Result<()> {
    remove_stale_drafts(path);
    // A rename would replace `/dev/stdout` itself.
    if fs::metadata(path).is_ok_and(|found| !found.is_file()) {
        return fs::write(path, text).with_context(|| shown(path));
    }
    let file = fs::canonicalize(path).unwrap_or(path.into());
    replace(&file, text.as_bytes(), &FileAccess::of_caller(0o644)).with_context(|| shown(path))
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
    if let Some(Published { serial, bytes, .. }) = &feed.published {
        let action = bytes.map_or("unchanged".into(), |bytes| format!("{bytes} bytes written"));
        say!("feed {}: serial {serial}, {action}", feed.address);
    }
}

/// Prints what the libraries have to say.
pub struct Printer;

impl Notes for Printer {
    fn tell(&self, news: &str) {
        say!("{news}");
    }

    fn complain(&self, message: &str) {
        problem(message);
    }
}

impl WatchNotes for Printer {
    fn indexed(&self, file: &MapFile<'_>, indexed: &Indexed) {
        let text = shown(&file.path());
        for skipped in &indexed.skipped {
            say_on_stderr(format!("{text}:{}: skipped: {}", skipped.line, skipped.cause));
        }
        if let Ok(Err(distrust)) = file.stamp().map(|stamp| stamp.check_trust()) {
            say_on_stderr(format!("{text}: {distrust}"));
        }
        let action = match indexed.action {
            Action::UpToDate => "up to date",
            Action::Built => "built",
            Action::WouldBuild => "would be built",
        };
        say!("{}: {action}", shown(&indexed.index));
    }
}
