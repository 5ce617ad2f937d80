//! It polls. That costs a few `stat` calls, and unlike inotify it follows symlinks, folders that
//! are mounted or replaced, and network filesystems with no case of its own.

use std::fs;
use std::io::ErrorKind;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nsscache_common::{Error, Map, MapFile, Place, Stamp};

use crate::cache_dir::CacheDir;
use crate::indexer::Indexer;
use crate::output::{say, shown, warn};
use crate::system::nscd;

const POLL_MILLIS: u16 = 200;
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Keep the indexes current as the maps are replaced, and flush nscd if it runs
///
/// Runs until SIGTERM or SIGINT. With --dry-run it looks once and ends.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl watch --dir /etc/nsscache --out /var/cache/nsscache"
)]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    #[command(flatten)]
    indexer: Indexer,
}

type Seen = nsscache_common::Result<Stamp>;

/// One map as it was when last dealt with.
struct Watched<'a> {
    file: MapFile<'a>,
    text: Seen,
    index: Option<(PathBuf, Seen)>,
    /// The last failure, and when it was.
    failure: Option<(String, Instant)>,
}

pub fn run(args: &Args) -> Result<bool> {
    // Blocked, so that they end the loop and never a write.
    let stop_signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop_signals.thread_block()?;
    let stop = SignalFd::new(&stop_signals)?;

    args.indexer.remove_drafts(args.cache.places());
    let unseen = |map| Watched {
        file: args.cache.file(map),
        text: Err(Error::Missing),
        index: None,
        failure: None,
    };
    let mut maps = Map::ALL.map(unseen);
    loop {
        maps.iter_mut().for_each(|map| map.look(&args.indexer));
        if args.indexer.dry_run {
            return Ok(maps.iter().all(|map| map.failure.is_none()));
        }
        match poll(&mut [PollFd::new(stop.as_fd(), PollFlags::POLLIN)], POLL_MILLIS) {
            Ok(0) | Err(Errno::EINTR) => {}
            stopped => return Ok(stopped.map(|_| true)?),
        }
    }
}

impl Watched<'_> {
    fn look(&mut self, indexer: &Indexer) {
        let text = self.file.stamp();
        let has_changed = text != self.text
            || self
                .index
                .as_ref()
                .is_some_and(|(path, seen)| Stamp::at(Place::file(path)) != *seen);
        let is_retry_due =
            self.failure.as_ref().is_some_and(|(_, when)| when.elapsed() > RETRY_AFTER);
        if !has_changed && !is_retry_due {
            return;
        }
        self.text = text;
        // nscd first: its stale answers are wrong, while a stale index is only slow.
        let flushed = if indexer.dry_run { Ok(()) } else { nscd::flush(self.file.map) };
        let failure =
            self.update_index(indexer).and(flushed).err().map(|error| format!("{error:#}"));
        if let Some(failure) =
            failure.as_ref().filter(|&new| self.failure.as_ref().is_none_or(|(old, _)| old != new))
        {
            warn!("nsscachectl: {failure}");
        }
        self.failure = failure.map(|failure| (failure, Instant::now()));
    }

    fn update_index(&mut self, indexer: &Indexer) -> Result<()> {
        if self.text == Err(Error::Missing) {
            // An index holds all of its text, password hashes too.
            let Some((index, _)) = self.index.take() else { return Ok(()) };
            match fs::remove_file(&index) {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removed => removed.with_context(|| shown(&index))?,
            }
            say!("{}: removed with its map", shown(&index));
            return Ok(());
        }
        let updated = indexer.update(&self.file);
        let index = indexer.index_of(&self.file);
        self.index = Some((index.clone(), Stamp::at(Place::file(&index))));
        updated.map(|indexed| indexed.print(&self.file))
    }
}
