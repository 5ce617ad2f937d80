use anyhow::Result;
use serde_json::json;

use crate::cache_dir::CacheDir;
use crate::indexer::Indexer;
use crate::output::{say_json, shown, warn};

/// Build the index of each map, unless it is up to date
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  nsscachectl index --dir /etc/nsscache --out /var/cache/nsscache"
)]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    #[command(flatten)]
    indexer: Indexer,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    args.indexer.remove_drafts(args.cache.places());
    let (mut is_well, mut maps) = (true, Vec::new());
    for file in args.cache.present()? {
        let outcome = args.indexer.update(&file);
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
            Ok(indexed) => indexed.print(&file),
            Err(error) if args.json => {
                maps.push(json!({"map": file.map.name(), "problem": format!("{error:#}")}))
            }
            Err(error) => warn!("nsscachectl: {error:#}"),
        }
    }
    if args.json {
        say_json(&json!({"ok": is_well, "maps": maps}))?;
    }
    Ok(is_well)
}
