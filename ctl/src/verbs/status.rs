use std::time::Duration;

use anyhow::Result;
use nsscache_node::maps::index_state::IndexState;
use nsscache_node::maps::status::{MapStatus, Status, rough};
use serde_json::json;

use crate::flags::{CacheDir, parse_duration};
use crate::output::{say, say_json, warn};

/// Show each map's entries, size, age and index; fail if one is unusable or too old
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl status --dir /etc/nsscache --max-age 15m")]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    /// Fail if a map was last synced, or else changed, longer ago than this, such as 90s, 15m or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_age: Option<Duration>,

    /// Report as JSON
    #[arg(long)]
    json: bool,

    /// Report in the format of the node exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let Status { maps, problems } = Status::of(args.cache.cache(), args.max_age);
    if args.json {
        say_json(&json!({"ok": problems.is_empty(), "maps": maps, "problems": problems}))?;
    } else {
        if args.prometheus {
            print_metrics(&maps, problems.is_empty())
        } else {
            print_table(&maps)
        }
        problems.iter().for_each(|problem| warn!("nsscachectl: {problem}"));
    }
    Ok(problems.is_empty())
}

fn print_table(maps: &[MapStatus]) {
    let print = |[map, entries, bytes, age, synced, index, file]: [&str; 7]| {
        say!("{map:8} {entries:>9} {bytes:>11} {age:>8} {synced:>8}  {index:13} {file}");
    };
    print(["MAP", "ENTRIES", "BYTES", "AGE", "SYNCED", "INDEX", "FILE"]);
    for status in maps {
        let number = |figure: Option<u64>| figure.map_or("-".into(), |figure| figure.to_string());
        let [age, synced] =
            [status.age_seconds, status.sync_age_seconds].map(|age| age.map_or("-".into(), rough));
        print([
            status.map,
            &number(status.entries),
            &number(status.bytes),
            &age,
            &synced,
            status.index.unwrap_or("-"),
            &status.file,
        ]);
    }
}

fn print_metrics(maps: &[MapStatus], is_well: bool) {
    let head = |name: &str, help: &str| {
        say!("# HELP nsscache_{name} {help}\n# TYPE nsscache_{name} gauge")
    };
    head("ok", "Whether every map is usable and young enough.");
    say!("nsscache_ok {}", u8::from(is_well));
    let gauge = |name: &str, help: &str, figure: fn(&MapStatus) -> Option<u64>| {
        head(name, help);
        for (map, figure) in maps.iter().filter_map(|status| Some((status.map, figure(status)?))) {
            say!("nsscache_{name}{{map=\"{map}\"}} {figure}");
        }
    };
    gauge("map_entries", "Names in the map; in sshkey, users who have keys.", |status| {
        status.entries
    });
    gauge("map_size_bytes", "Size of the map's text.", |status| status.bytes);
    gauge("map_modified_timestamp_seconds", "When the map last changed.", |status| status.modified);
    gauge("map_age_seconds", "Time since the map last changed.", |status| status.age_seconds);
    gauge("map_sync_age_seconds", "Time since the map was last synced.", |status| {
        status.sync_age_seconds
    });
    gauge("map_index_current", "Whether the map has a current index.", |status| {
        status.index.map(|state| (state == IndexState::Current.name()).into())
    });
}
