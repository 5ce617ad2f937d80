use anyhow::Result;
use nsscache_common::count;
use nsscache_node::system::accounts::check_is_served;
use nsscache_sync::config::Config;

use crate::flags::Common;
use crate::report::output::{problem, report};

/// As nsscache does, check that a sync would work, and that glibc gives every entry of the maps
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl verify -c /etc/nsscache.conf")]
pub struct Args {
    #[command(flatten)]
    common: Common,

    /// Check only this map; may be repeated
    #[arg(short, long)]
    map: Vec<String>,
}

pub fn run(
    args: &Args,
    before_verb: &Common,
    try_sync: fn(&Common, &[String]) -> Result<()>,
) -> Result<bool> {
    let common = args.common.or(before_verb);
    let config = Config::read(&common.config_path())?;
    let maps = config.maps(&args.map)?;
    let of_maps = maps.into_iter().map(|map| check_is_served(map, &config.settings(map).path()?));
    let checks = [try_sync(&common, &args.map)].into_iter().chain(of_maps);
    let problems = checks.filter_map(Result::err).inspect(|error| problem(error)).count();
    report(&format!("{}\n", count(problems, "problem"))).map(|()| problems == 0)
}
