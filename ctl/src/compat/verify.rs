use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, ensure};
use nsscache_common::record::{claimed_name, lines};
use nsscache_common::{Escaped, Map, MapFile, Places, count, shown};
use nsscache_node::maps::entries::Entries;
use nsscache_node::system::programs::{command, output_of};
use nsscache_sync::config::{Config, Settings};

use crate::flags::Common;
use crate::jobs::sync::Request;
use crate::report::console::Detail;
use crate::report::output::{report, warn};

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

pub fn run(args: &Args, before_verb: &Common) -> Result<bool> {
    let path = args.common.or(before_verb).config_path();
    let config = Config::read(&path)?;
    let maps = config.maps(&args.map)?;
    let trial = Request {
        config: path,
        maps: &args.map,
        dry_run: true,
        detail: Detail::Nothing,
        ..Request::default()
    };
    let of_maps = maps.into_iter().map(|map| check_map(&config.settings(map)));
    let problems = [trial.run()].into_iter().chain(of_maps).filter_map(Result::err);
    let problems = problems.inspect(|problem| warn!("nsscachectl: {problem:#}")).count();
    report(&format!("{}\n", count(problems, "problem"))).map(|()| problems == 0)
}

fn check_map(settings: &Settings<'_>) -> Result<()> {
    let (map, path) = (settings.map, settings.path()?);
    let entries =
        Entries::read(&MapFile::new(map, Places::File(&path))).with_context(|| shown(&path))?;
    let names = entries.lines().filter_map(|(_, line)| Some(map.keys(line.ok()?).ok()?.name));
    let missing: Vec<_> = if map.about().has_passwords {
        let listing = output_of(command("getent").arg(map.name()))?;
        let listed: HashSet<_> = lines(&listing).map(claimed_name).collect();
        names.filter(|name| !listed.contains(name)).collect()
    } else {
        // glibc lists no netgroups, so the first stands for all. The other maps it does not know.
        let is_given = |name| {
            output_of(command("getent").args(["netgroup", "--"]).arg(OsStr::from_bytes(name)))
                .is_ok()
        };
        names.take(usize::from(map == Map::Netgroup)).filter(|name| !is_given(name)).collect()
    };
    ensure!(
        missing.is_empty(),
        "{}: glibc does not give {} of its entries, such as {}; see `nsscachectl doctor`",
        shown(&path),
        missing.len(),
        Escaped(missing[0])
    );
    Ok(())
}
