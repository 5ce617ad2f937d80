use std::path::PathBuf;

use anyhow::Result;
use nsscache_common::{Map, shown};
use nsscache_node::export::export;
use nsscache_node::health;

use crate::flags::CacheDir;
use crate::report::output::{Printer, say, warning};

/// Write plain passwd and group files, local entries first, for programs that load no NSS module
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl export --out /run/accounts")]
pub struct Args {
    /// The folder that gets the two files
    #[arg(long, value_name = "DIR")]
    out: PathBuf,

    /// The folder of the passwd and group that come first, such as an image's
    #[arg(long, value_name = "DIR", default_value = "/etc")]
    local: PathBuf,

    #[command(flatten)]
    cache: CacheDir,
}

pub fn run(args: &Args) -> Result<bool> {
    let cache = args.cache.cache();
    for (map, entries) in export(cache.0, &args.local, &args.out, &Printer)? {
        say!("{}: {entries} entries", shown(&args.out.join(map.name())));
    }
    health::sync_problems(cache, &[Map::Passwd, Map::Group]).iter().for_each(|it| warning(it));
    Ok(true)
}
