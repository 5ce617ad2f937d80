use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};
use std::{env, fs};

use anyhow::{Context, Result};
use nsscache_common::{Map, Places, shown};
use nsscache_node::fs::FileAccess;
use nsscache_node::fs::{folder_of, remove_stale_drafts, replace};
use nsscache_node::install::derived::automount;
use nsscache_node::maps::folders::Cache;
use nsscache_node::policy::PolicyStatus;
use nsscache_node::status::{MapStatus, Status, rough_duration};
use nsscache_sync::config::Config;
use serde_json::json;

use crate::compat::timestamps;
use crate::flags::{CacheDir, Common, parse_duration};
use crate::report::metrics;
use crate::report::output::{report, warn, warning};

/// Show each map's entries, size, age and index; fail if one is unusable or too old
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl status --dir /etc/nsscache --max-age 15m")]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    #[command(flatten)]
    common: Common,

    /// Fail if a map was last synced, or else changed, longer ago than this, such as 90s, 15m or 2h
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    max_age: Option<Duration>,

    /// Report as JSON
    #[arg(long, conflicts_with_all = ["epoch", "template"])]
    json: bool,

    /// Report in the format of the node exporter's textfile collector
    #[arg(long, conflicts_with_all = ["json", "epoch", "template"])]
    prometheus: bool,

    /// Write the report to this file, by a rename, also when the check fails
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,

    #[command(flatten)]
    as_nsscache: AsNsscache,
}

#[derive(clap::Args)]
#[command(next_help_heading = "As nsscache, with each map's timestamps in place of the table")]
struct AsNsscache {
    /// Only this map; may be repeated
    #[arg(short, long)]
    map: Vec<String>,

    /// Show times as seconds since 1970
    #[arg(long)]
    epoch: bool,

    /// The format, with %(map)s, %(key)s and %(value)s
    #[arg(long, value_name = "FORMAT")]
    template: Option<String>,

    /// The same for each of automount's files, also with %(automount)s
    #[arg(long, value_name = "FORMAT")]
    automount_template: Option<String>,
}

pub fn run(args: &Args, before_verb: &Common) -> Result<bool> {
    let common = args.common.or(before_verb);
    let (status, timestamps) = args.examine(&common).unwrap_or_else(|error| {
        (Status { problems: vec![format!("{error:#}")], ..Status::default() }, None)
    });
    let Status { maps, policy, problems, warnings } = &status;
    let text = if args.json {
        serde_json::to_string_pretty(
            &json!({"ok": problems.is_empty(), "maps": maps, "policy": policy, "problems": problems, "warnings": warnings}),
        )? + "\n"
    } else if args.prometheus {
        metrics::render(&status, UNIX_EPOCH.elapsed()?.as_secs())
    } else {
        timestamps
            .unwrap_or_else(|| table(maps) + &policy.as_ref().map(describe).unwrap_or_default())
    };
    let written =
        args.output.as_ref().map_or_else(|| report(&text), |path| write_file(path, &text));
    if !args.json || args.output.is_some() {
        warnings.iter().for_each(|message| warning(message));
        problems.iter().for_each(|problem| warn!("nsscachectl: {problem}"));
    }
    written.map(|()| problems.is_empty())
}

impl Args {
    /// Also gives nsscache's report, if that is asked for.
    fn examine(&self, common: &Common) -> Result<(Status, Option<String>)> {
        let AsNsscache { map, epoch, template, automount_template } = &self.as_nsscache;
        let is_called_nsscache =
            env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("nsscache"));
        let as_nsscache = is_called_nsscache
            || !map.is_empty()
            || *epoch
            || template.is_some()
            || automount_template.is_some();
        let places = self.cache.cache().0;
        if !as_nsscache && (common.config_file.is_none() || self.cache.dir.is_some()) {
            let mut status = Status::of_maps(self.cache.cache(), self.max_age);
            status.add_policy(PolicyStatus::of(places), places);
            return Ok((status, None));
        }
        let config = Config::read(&common.config_path())?;
        let (mut status, mut text) = (Status::default(), String::new());
        for settings in config.maps(map)?.into_iter().map(|map| config.settings(map)) {
            let path = self.cache.dir.is_none().then(|| settings.path()).transpose()?;
            let cache =
                path.as_deref().map_or(self.cache.cache(), |path| Cache(Places::File(path)));
            status.add_required(cache, settings.map, self.max_age);
            let folder = Path::new(settings.required("timestamp_dir")?);
            if as_nsscache && settings.map == Map::Automount {
                let template =
                    automount_template.as_deref().unwrap_or(timestamps::AUTOMOUNT_TEMPLATE);
                for file in automount::files_in(folder_of(&cache.file(settings.map).path()))? {
                    text += &timestamps::render(
                        settings.map,
                        Some(&shown(&file)),
                        folder,
                        template,
                        *epoch,
                    )?;
                }
            } else if as_nsscache {
                text += &timestamps::render(
                    settings.map,
                    None,
                    folder,
                    template.as_deref().unwrap_or(timestamps::TEMPLATE),
                    *epoch,
                )?;
            }
        }
        status.add_policy(PolicyStatus::of(places), places);
        Ok((status, as_nsscache.then_some(text)))
    }
}

fn write_file(path: &Path, text: &str) -> Result<()> {
    remove_stale_drafts(path);
    // A rename would replace `/dev/stdout` itself.
    let written = match fs::metadata(path) {
        Ok(found) if !found.is_file() => fs::write(path, text).map_err(Into::into),
        _ => replace(
            &fs::canonicalize(path).unwrap_or(path.into()),
            text.as_bytes(),
            &FileAccess::of_caller(0o644),
        ),
    };
    written.with_context(|| shown(path))
}

fn describe(PolicyStatus { name, items, labels, denied, .. }: &PolicyStatus) -> String {
    let labels =
        Vec::from_iter(labels.iter().map(|(key, value)| format!("{key}={value}"))).join(" ");
    let items = if items.is_empty() { "no item".into() } else { items.join(", ") };
    let policy = (!name.is_empty()).then(|| format!("policy {name} for {labels}: {items}\n"));
    let denied = (!denied.is_empty()).then(|| format!("denied: {}\n", denied.join(", ")));
    policy.into_iter().chain(denied).collect()
}

fn table(maps: &[MapStatus]) -> String {
    let line = |[map, entries, bytes, age, synced, index, file]: [&str; 7]| {
        format!("{map:9}{entries:>9} {bytes:>11} {age:>8} {synced:>8}  {index:13} {file}\n")
    };
    let row = |status: &MapStatus| {
        let [entries, bytes] =
            [status.entries, status.bytes].map(|it| it.map_or("-".into(), |it| it.to_string()));
        let [age, synced] = [status.age_seconds, status.sync_age_seconds]
            .map(|age| age.map_or("-".into(), rough_duration));
        line([
            status.map,
            &entries,
            &bytes,
            &age,
            &synced,
            status.index.unwrap_or("-"),
            &status.file,
        ])
    };
    line(["MAP", "ENTRIES", "BYTES", "AGE", "SYNCED", "INDEX", "FILE"])
        + &maps.iter().map(row).collect::<String>()
}
