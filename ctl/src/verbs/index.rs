use anyhow::Result;
use nsscache_common::{Map, shown};
use nsscache_node::install::indexer::Indexed;
use nsscache_node::install::watcher::WatchNotes;
use nsscache_node::upkeep::Upkeep;
use nsscache_node::{Warnings, health};
use serde_json::{Value, json};

use crate::flags::{CacheDir, IndexFlags};
use crate::report::output::{Printer, problem, report_json, warning};
use crate::sessions;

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
            _ if args.json => maps.push(to_json(file.map, &outcome)),
            Ok(indexed) => Printer.indexed(&file, &indexed),
            Err(error) => problem(error),
        }
    }
    if !indexer.dry_run {
        let (folder, notes) = (health::folder_of_maps(cache), Warnings(&warning));
        let mut upkeep = Upkeep::new(&folder);
        upkeep.before(&notes);
        is_well &= upkeep.after(&notes).map_err(problem).is_ok();
        let say = if args.json { |line: &str| problem(line) } else { sessions::print };
        is_well &= sessions::sweep(&folder, say).map_err(problem).is_ok();
    }
    if args.json {
        report_json(&json!({"ok": is_well, "maps": maps}))?;
    }
    Ok(is_well)
}

fn to_json(map: Map, outcome: &Result<Indexed>) -> Value {
    match outcome {
        Ok(Indexed { index, action, skipped }) => {
            let skipped = Vec::from_iter(
                skipped.iter().map(|it| json!({"line": it.line, "cause": it.cause.to_string()})),
            );
            json!({"map": map.name(), "index": shown(index), "action": action, "skipped": skipped})
        }
        Err(error) => json!({"map": map.name(), "problem": format!("{error:#}")}),
    }
}
