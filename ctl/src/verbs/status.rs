use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::Result;
use nix::errno::Errno;
use nsscache_common::{Error, Map, MapFile, Text};
use serde::Serialize;
use serde_json::json;

use crate::cache_dir::CacheDir;
use crate::delivery::outcome;
use crate::index_state::IndexState;
use crate::output::{parse_duration, say, say_json, shown, warn};
use crate::replace::folder_of;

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
    /// Since its last successful sync, where the sync runs.
    sync_age_seconds: Option<u64>,
    index: Option<&'static str>,
}

pub fn run(args: &Args) -> Result<bool> {
    let mut problems =
        Vec::from_iter(args.cache.require_passwd().err().map(|error| error.to_string()));
    let files = args.cache.present().unwrap_or_default();
    let mut failures = Map::ALL
        .map(|map| sync_outcome(&args.cache.file(map)).failure)
        .into_iter()
        .flatten()
        .collect::<Vec<_>>();
    failures.dedup();
    problems.extend(failures.into_iter().map(|failure| format!("the last sync failed: {failure}")));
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
        let synced = sync_outcome(file)
            .last_success
            .map(|seconds| UNIX_EPOCH + Duration::from_secs(seconds));
        let sync_age = synced.map(|time| time.elapsed().unwrap_or_default());
        status.sync_age_seconds = sync_age.map(|age| age.as_secs());
        let (event, age) = sync_age.map_or(("changed", age), |age| ("synced", age));
        if let Some(limit) = max_age.filter(|&limit| age > limit) {
            let (age, limit) = (rough(age.as_secs()), humantime::format_duration(limit));
            problems.push(format!(
                "{}: too old: {event} {age} ago, and --max-age is {limit}",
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

/// A first run that failed has left no map to tell its folder by.
fn sync_outcome(file: &MapFile<'_>) -> outcome::Outcome {
    let mut folders = [file.path()]
        .into_iter()
        .chain(file.places.texts(file.map).map(|place| place.to_path_buf()));
    folders
        .find_map(|path| outcome::read(folder_of(&path)).remove(file.map.name()))
        .unwrap_or_default()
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
    gauge("map_entries", "Valid lines in the map.", |status| status.entries);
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

/// In the largest unit that fits twice.
fn rough(seconds: u64) -> String {
    let units = [(86_400, "d"), (3_600, "h"), (60, "m")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2 * length).unwrap_or((1, "s"));
    format!("{}{unit}", seconds / length)
}
