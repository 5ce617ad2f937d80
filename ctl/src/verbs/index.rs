use std::path::PathBuf;

use anyhow::Result;
use nsscache_common::MapFile;

use crate::cache_dir::CacheDir;
use crate::indexer::{self, Indexed};
use crate::output::{say, shown, warn};

/// Build the index of each map, unless it is up to date
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl index --dir /etc/nsscache --out /var/cache/nsscache"
)]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    /// The folder for the indexes [default: beside each map, or /var/cache/nsscache if /etc or
    /// /etc/nsscache is read-only]
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<bool> {
    let folder_for =
        |file: &MapFile<'_>| args.out.clone().unwrap_or_else(|| indexer::default_folder(file));
    indexer::remove_drafts(args.cache.places(), args.out.as_deref());
    let mut is_well = true;
    for file in args.cache.present()? {
        match indexer::update(&file, &folder_for(&file)) {
            Ok(indexed) => report(&file, &indexed),
            Err(error) => {
                warn!("nsscachectl: {error:#}");
                is_well = false;
            }
        }
    }
    Ok(is_well)
}

fn report(file: &MapFile<'_>, indexed: &Indexed) {
    let text = shown(&file.path());
    for skipped in &indexed.skipped {
        warn!("{text}:{}: skipped: {}", skipped.line, skipped.cause);
    }
    if let Ok(Err(distrust)) = file.stamp().map(|stamp| stamp.check_trust()) {
        warn!("{text}: {distrust}");
    }
    match indexed.written {
        Some(bytes) => say!("{}: built, {bytes} bytes", shown(&indexed.index)),
        None => say!("{}: up to date", shown(&indexed.index)),
    }
}
