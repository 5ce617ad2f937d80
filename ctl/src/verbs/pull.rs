use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::unistd::geteuid;
use nsscache_common::shown;
use nsscache_delivery::feed::Address;

use crate::flags::{FeedAccess, address_parser, variable_folder};
use crate::jobs::pull::{DEFAULT_FOLDER, Pulling};
use crate::report::console::Repeats;
use crate::report::output::{say, warn, warning};
use crate::service::{Shutdown, jittered, parse_period, return_freed_texts};

/// Install the newest generation of a signed feed: all of it, or nothing
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl pull https://feed.example.org/feed --trust feed.key.pub --every 2s"
)]
pub struct Args {
    /// An http(s) URL, a folder or s3://BUCKET/PREFIX; several are mirrors of one feed
    #[arg(id = "sources", required = true, requires = "trust", value_name = "SOURCE", value_parser = address_parser())]
    sources: Vec<Address>,

    #[command(flatten)]
    access: FeedAccess,

    /// The folder for the maps and their indexes [default: $NSSCACHE_DIR, or /etc/nsscache]
    #[arg(long, value_name = "DIR")]
    dir: Option<PathBuf>,

    /// Ask again after about this long, such as 2s, until SIGTERM; a failure does not end it
    #[arg(long, value_name = "DURATION", value_parser = parse_period)]
    every: Option<Duration>,

    /// Accept another feed than this node has had, or an older serial, this once
    #[arg(long, conflicts_with = "every")]
    start_over: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let folder = args.dir.clone().or_else(variable_folder).unwrap_or(DEFAULT_FOLDER.into());
    if !geteuid().is_root() {
        warning("not root, so no other user will trust the maps");
    }
    return_freed_texts();
    let repeats = Repeats::default();
    let warn_once = |message: &str| {
        if repeats.is_news(message) {
            warning(message);
        }
    };
    let shutdown = if args.every.is_some() { Shutdown::on_signal()? } else { Default::default() };
    let mut pulling =
        Pulling::new(&args.sources, &args.access, &folder, &shutdown.write_lock, &warn_once);
    let Some(period) = args.every else {
        let pulled = pulling.run(args.start_over)?;
        if pulled.changed.is_empty() {
            say!("{}: serial {} up to date", shown(&folder), pulled.serial);
        }
        return Ok(true);
    };
    let mut has_failed = false;
    loop {
        let next = Instant::now() + jittered(period);
        let failure = pulling.run(false).err().map(|error| format!("{error:#}"));
        match &failure {
            Some(failure) if repeats.is_news(failure) => warn!("nsscachectl: {failure}"),
            None if has_failed => warn!("nsscachectl: in step with the feed again"),
            _ => {}
        }
        has_failed = failure.is_some();
        repeats.next_round();
        sleep(next.saturating_duration_since(Instant::now()));
    }
}
