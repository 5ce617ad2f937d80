use std::os::fd::AsFd;
use std::path::PathBuf;

use anyhow::Result;
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd::geteuid;
use nsscache_node::install::parts::Parts;
use nsscache_node::install::watcher::Watcher;

use crate::flags::{CacheDir, IndexFlags};
use crate::report::output::{Printer, warning};

const POLL_MILLIS: u16 = 200;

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
    indexes: IndexFlags,
}

pub fn run(args: &Args) -> Result<bool> {
    // Blocked, so that they end the loop and never a write.
    let stop_signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    stop_signals.thread_block()?;
    let stop = SignalFd::new(&stop_signals)?;

    let installer = args.from.as_deref().zip(args.cache.dir.as_deref()).map(|(from, folder)| {
        if !geteuid().is_root() {
            warning("not root, so no other user will trust the maps");
        }
        Parts { from, folder, dry_run: args.indexes.dry_run }
    });
    let mut watcher = Watcher::new(args.cache.cache(), installer, args.indexes.indexer());
    loop {
        let is_well = watcher.poll(&Printer);
        if args.once || args.indexes.dry_run {
            return Ok(is_well);
        }
        match poll(&mut [PollFd::new(stop.as_fd(), PollFlags::POLLIN)], POLL_MILLIS) {
            Ok(0) | Err(Errno::EINTR) => {}
            stopped => return Ok(stopped.map(|_| true)?),
        }
    }
}
