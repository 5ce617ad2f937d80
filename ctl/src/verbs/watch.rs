//! It polls. That costs a few `stat` calls, and unlike inotify it follows symlinks, folders that
//! are mounted or replaced, and network filesystems with no case of its own.

use std::os::fd::AsFd;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::geteuid;
use nsscache_common::{Error, Map, MapFile, Place, Stamp};

use crate::cache_dir::CacheDir;
use crate::indexer::Indexer;
use crate::installer::{Installed, Installer};
use crate::output::{say, shown, warn};
use crate::replace::remove_if_present;
use crate::system::nscd;

const POLL_MILLIS: u16 = 200;
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// Keep the indexes current as the maps are replaced, and flush nscd if it runs
///
/// With --from, it also installs the maps from the parts of `publish --parts`, each generation
/// once all of it has arrived. Runs until SIGTERM or SIGINT.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl watch --dir /etc/nsscache --out /var/cache/nsscache\n  \
                  nsscachectl watch --from /run/nsscache-parts --dir /etc/nsscache --once"
)]
pub struct Args {
    /// The folder into which the parts are projected; DIR then gets their maps and mode 0755
    #[arg(long, value_name = "PARTS", requires = "dir")]
    from: Option<PathBuf>,

    #[command(flatten)]
    cache: CacheDir,

    /// Look once and end, as --dry-run does; fail if the parts make no whole generation
    #[arg(long)]
    once: bool,

    #[command(flatten)]
    indexer: Indexer,
}

pub fn run(args: &Args) -> Result<bool> {
    // Blocked, so that they end the loop and never a write.
    let stop_signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop_signals.thread_block()?;
    let stop = SignalFd::new(&stop_signals)?;

    let mut parts = args.from.as_deref().zip(args.cache.dir.as_deref()).map(|(from, folder)| {
        if !geteuid().is_root() {
            warn!("nsscachectl: warning: not root, so no other user will trust the maps");
        }
        let installer = Installer { from, folder, dry_run: args.indexer.dry_run };
        WatchedParts { installer, seen: None, failure: Failure::default() }
    });
    args.indexer.remove_drafts(args.cache.places());
    let unseen = |map| WatchedMap {
        file: args.cache.file(map),
        text: Err(Error::Missing),
        index: None,
        failure: Failure::default(),
    };
    let mut maps = Map::ALL.map(unseen);
    loop {
        parts.iter_mut().for_each(WatchedParts::look);
        maps.iter_mut().for_each(|map| map.look(&args.indexer));
        if args.once || args.indexer.dry_run {
            let of_maps = maps.iter().map(|map| &map.failure);
            let mut failures = parts.iter().map(|parts| &parts.failure).chain(of_maps);
            return Ok(failures.all(|failure| failure.0.is_none()));
        }
        match poll(&mut [PollFd::new(stop.as_fd(), PollFlags::POLLIN)], POLL_MILLIS) {
            Ok(0) | Err(Errno::EINTR) => {}
            stopped => return Ok(stopped.map(|_| true)?),
        }
    }
}

/// That of the last attempt, if it failed, and when that was.
#[derive(Default)]
struct Failure(Option<(String, Instant)>);

impl Failure {
    fn is_retry_due(&self) -> bool {
        self.0.as_ref().is_some_and(|(_, when)| when.elapsed() > RETRY_AFTER)
    }

    /// Reports a failure, unless it is the same as the last.
    fn note(&mut self, outcome: Result<()>) {
        let failure = outcome.err().map(|error| format!("{error:#}"));
        let is_news = |new: &&String| self.0.as_ref().is_none_or(|(old, _)| old != *new);
        if let Some(failure) = failure.as_ref().filter(is_news) {
            warn!("nsscachectl: {failure}");
        }
        self.0 = failure.map(|failure| (failure, Instant::now()));
    }
}

/// The parts, and what was made of them, as they were when last dealt with.
struct WatchedParts<'a> {
    installer: Installer<'a>,
    seen: Option<(Vec<Stamp>, Installed)>,
    failure: Failure,
}

impl WatchedParts<'_> {
    fn look(&mut self) {
        let now = (self.installer.stamps_of_parts(), self.installer.installed());
        if self.seen.as_ref() != Some(&now) || self.failure.is_retry_due() {
            self.failure.note(self.installer.install());
            self.seen = Some((now.0, self.installer.installed()));
        }
    }
}

type Seen = nsscache_common::Result<Stamp>;

/// One map as it was when last dealt with.
struct WatchedMap<'a> {
    file: MapFile<'a>,
    text: Seen,
    index: Option<(PathBuf, Seen)>,
    failure: Failure,
}

impl WatchedMap<'_> {
    fn look(&mut self, indexer: &Indexer) {
        let text = self.file.stamp();
        let has_changed = text != self.text
            || self
                .index
                .as_ref()
                .is_some_and(|(path, seen)| Stamp::at(Place::file(path)) != *seen);
        if !has_changed && !self.failure.is_retry_due() {
            return;
        }
        self.text = text;
        // nscd first: its stale answers are wrong, while a stale index is only slow.
        let flushed = if indexer.dry_run { Ok(()) } else { nscd::flush(self.file.map) };
        let indexed = self.update_index(indexer);
        self.failure.note(indexed.and(flushed));
    }

    fn update_index(&mut self, indexer: &Indexer) -> Result<()> {
        if self.text == Err(Error::Missing) {
            // An index holds all of its text, password hashes too.
            let Some((index, _)) = self.index.take() else { return Ok(()) };
            remove_if_present(&index)?;
            say!("{}: removed with its map", shown(&index));
            return Ok(());
        }
        let updated = indexer.update(&self.file);
        let index = indexer.index_of(&self.file);
        self.index = Some((index.clone(), Stamp::at(Place::file(&index))));
        updated.map(|indexed| indexed.print(&self.file))
    }
}
