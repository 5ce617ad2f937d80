use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use nsscache_common::Places;
use nsscache_node::maps::folders::Cache;
use nsscache_node::status::{PolicyStatus, Status};
use nsscache_sync::config::Config;

use crate::compat::status::Timestamps;
use crate::flags::{CacheDir, Common, parse_duration};
use crate::report::output::{problem, report, report_to_file, warning};
use crate::report::status;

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
    timestamps: Timestamps,
}

pub fn run(args: &Args, before_verb: &Common) -> Result<bool> {
    let (found, timestamps) = args.examine(&args.common.or(before_verb)).unwrap_or_else(|error| {
        (Status { problems: vec![format!("{error:#}")], ..Status::default() }, None)
    });
    let text = if args.json {
        status::json(&found)?
    } else if args.prometheus {
        status::metrics(&found)
    } else {
        timestamps.unwrap_or_else(|| status::table(&found))
    };
    let written =
        args.output.as_ref().map_or_else(|| report(&text), |path| report_to_file(path, &text));
    if !args.json || args.output.is_some() {
        found.warnings.iter().for_each(|message| warning(message));
        found.problems.iter().for_each(problem);
    }
    written.map(|()| found.problems.is_empty())
}

impl Args {
    /// Also gives nsscache's report, if that is asked for.
    fn examine(&self, common: &Common) -> Result<(Status, Option<String>)> {
        let mut timestamps = self.timestamps.are_wanted().then(String::new);
        let mut status =
            if timestamps.is_some() || (common.config_file.is_some() && self.cache.dir.is_none()) {
                self.examine_configured(&Config::read(&common.config_path())?, &mut timestamps)?
            } else {
                Status::of_maps(self.cache.cache(), self.max_age)
            };
        let places = self.cache.cache().0;
        status.add_policy(PolicyStatus::of(places), places);
        status.add_leavers(places);
        let folder = status
            .maps
            .first()
            .and_then(|it| Some(Path::new(&it.file).canonicalize().ok()?.parent()?.to_owned()));
        folder.into_iter().for_each(|folder| status.add_serial(&folder));
        Ok((status, timestamps))
    }

    fn examine_configured(
        &self,
        config: &Config,
        timestamps: &mut Option<String>,
    ) -> Result<Status> {
        let mut status = Status::default();
        for map in
            config.maps(&self.timestamps.map)?.into_iter().filter(|it| !it.about().is_implied)
        {
            let settings = config.settings(map);
            let path = self.cache.dir.is_none().then(|| settings.path()).transpose()?;
            let cache = path.as_deref().map_or(self.cache.cache(), |it| Cache(Places::File(it)));
            status.add_required(cache, map, self.max_age);
            let folder = Path::new(settings.required("timestamp_dir")?);
            if let Some(text) = timestamps {
                *text += &self.timestamps.render(&cache.file(map), folder)?;
            }
        }
        Ok(status)
    }
}
