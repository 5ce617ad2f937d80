use anyhow::Result;
use nsscache_node::refusals::{self, Refused};

use crate::flags::CacheDir;
use crate::report::output::{report, report_json, warning};

/// List each user of the maps whom this node refuses, at which doors, and why
///
/// It changes nothing, so a new release's program shows beforehand who would lose what. Run it as root.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl refused")]
pub struct Args {
    #[command(flatten)]
    cache: CacheDir,

    /// Report as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    let all = refusals::of_all(args.cache.cache().0)?;
    if args.json {
        return report_json(&serde_json::to_value(all)?).map(|()| true);
    }
    all.kept.iter().for_each(|kept| warning(kept));
    let line = |Refused { user, doors, reason }: &Refused| {
        format!("{user}: {}: {reason}\n", doors.join(", "))
    };
    report(&String::from_iter(all.refused.iter().map(line))).map(|()| true)
}
