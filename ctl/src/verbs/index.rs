use anyhow::Result;
use nsscache_common::shown;
use nsscache_node::install::watcher::WatchNotes;
use serde_json::json;

use crate::flags::{CacheDir, IndexFlags};
use crate::report::output::{Printer, report_json, warn};

/// Build the index of each map, unless it is up to date
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl index --dir /etc/nsscache --out /var/cache/nsscache"
)]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    #[command(flatten)]
    indexes: IndexFlags,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let (cache, indexer) = (args.cache.cache(), args.indexes.indexer());
    indexer.remove_drafts(cache.0);
    let (mut is_well, mut maps) = (true, Vec::new());
    for file in cache.present()? {
        let outcome = indexer.update(&file);
        is_well &= outcome.is_ok();
        match outcome {
            Ok(indexed) if args.json => {
                let skipped = indexed
                    .skipped
                    .iter()
                    .map(|line| json!({"line": line.line, "cause": line.cause.to_string()}));
                let (index, skipped) = (shown(&indexed.index), skipped.collect::<Vec<_>>());
                maps.push(json!({"map": file.map.name(), "index": index, "action": indexed.action, "skipped": skipped}));
            }
            Ok(indexed) => Printer.indexed(&file, &indexed),
            Err(error) if args.json => {
                maps.push(json!({"map": file.map.name(), "problem": format!("{error:#}")}))
            }
            Err(error) => warn!("nsscachectl: {error:#}"),
        }
    }
    if args.json {
        report_json(&json!({"ok": is_well, "maps": maps}))?;
    }
    Ok(is_well)
}
