use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use nix::errno::Errno;
use nsscache_common::{Error, MapFile, Text};
use serde::Serialize;
use serde_json::json;

use crate::cache_dir::CacheDir;
use crate::index_state::IndexState;
use crate::output::{say, say_json, shown, warn};

/// Show each map's entries, size, age and index; fail if one is unusable or too old
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl status --dir /etc/nsscache --max-age 15m")]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    /// Fail if a map was last changed longer ago than this, such as 90s, 15m or 2h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    max_age: Option<Duration>,

    /// Report as JSON
    #[arg(long)]
    json: bool,

    /// Report in the format of the node exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    prometheus: bool,
}

/// A figure is missing where the file does not give it away.
#[derive(Default, Serialize)]
struct MapStatus {
    map: &'static str,
    file: String,
    entries: Option<u64>,
    bytes: Option<u64>,
    /// Seconds since 1970.
    modified: Option<u64>,
    age_seconds: Option<u64>,
    index: Option<&'static str>,
}

pub fn run(args: &Args) -> Result<bool> {
    let mut problems =
        Vec::from_iter(args.cache.require_passwd().err().map(|error| error.to_string()));
    let files = args.cache.present().unwrap_or_default();
    let maps: Vec<_> =
        files.iter().map(|file| examine(file, args.max_age, &mut problems)).collect();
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

fn examine(file: &MapFile<'_>, max_age: Option<Duration>, problems: &mut Vec<String>) -> MapStatus {
    let mut status =
        MapStatus { map: file.map.name(), file: shown(&file.path()), ..MapStatus::default() };
    let outcome = file.stamp().and_then(|stamp| {
        let modified = Duration::from_nanos(stamp.mtime.try_into().unwrap_or_default());
        let age = SystemTime::now().duration_since(UNIX_EPOCH + modified).unwrap_or_default();
        (status.bytes, status.modified, status.age_seconds) =
            (Some(stamp.size), Some(modified.as_secs()), Some(age.as_secs()));
        if let Some(limit) = max_age.filter(|&limit| age > limit) {
            let (age, limit) = (rough(age.as_secs()), humantime::format_duration(limit));
            problems.push(format!(
                "{}: too old: changed {age} ago, and --max-age is {limit}",
                status.file
            ));
        }
        stamp.check_trust()?;
        file.read(|text| Ok((count_entries(text)?, IndexState::best(file, text))))
    });
    match outcome {
        Ok((entries, index)) => {
            (status.entries, status.index) = (Some(entries), Some(index.name()))
        }
        // A probe need not run as root.
        Err(Error::System(Errno::EACCES)) if file.map.is_secret() => {}
        Err(error) => problems.push(format!("{}: {error}", status.file)),
    }
    status
}

fn count_entries(text: &Text) -> nsscache_common::Result<u64> {
    text.steadily(|| {
        let mut entries = 0;
        text.each_line(|_, line, dropped| {
            entries += u64::from(dropped.is_none() && text.map().keys(line).is_ok())
        })?;
        Ok(entries)
    })
}

fn print_table(maps: &[MapStatus]) {
    let print = |[map, entries, bytes, age, index, file]: [&str; 6]| {
        say!("{map:8} {entries:>9} {bytes:>11} {age:>8}  {index:13} {file}");
    };
    print(["MAP", "ENTRIES", "BYTES", "AGE", "INDEX", "FILE"]);
    for status in maps {
        let number = |figure: Option<u64>| figure.map_or("-".into(), |figure| figure.to_string());
        let age = status.age_seconds.map_or("-".into(), rough);
        print([
            status.map,
            &number(status.entries),
            &number(status.bytes),
            &age,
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
    gauge("map_entries", "Valid lines in the map.", |status| status.entries);
    gauge("map_size_bytes", "Size of the map's text.", |status| status.bytes);
    gauge("map_modified_timestamp_seconds", "When the map last changed.", |status| status.modified);
    gauge("map_age_seconds", "Time since the map last changed.", |status| status.age_seconds);
    gauge("map_index_current", "Whether the map has a current index.", |status| {
        status.index.map(|state| (state == IndexState::Current.name()).into())
    });
}

/// In the largest unit that fits twice.
fn rough(seconds: u64) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}

/// A bare number is seconds.
fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text))
}
