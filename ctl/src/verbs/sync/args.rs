use std::ffi::OsString;
use std::time::Duration;

use crate::flags::{Cluster, Common, FeedTarget, parse_duration, parse_name, parse_period};

/// Fetch the directory from LDAP, Entra ID or SCIM, and write its maps
#[derive(Default, clap::Args)]
#[command(
    visible_aliases = ["update", "repair"],
    after_help = "Example:\n  nsscachectl sync -c /etc/nsscache.conf --dry-run\n  \
                  nsscachectl sync --follow --feed /srv/feed --sign-key feed.key"
)]
pub struct Args {
    #[command(flatten)]
    pub common: Common,

    /// Write only this map; may be repeated
    #[arg(short, long, conflicts_with = "feed")]
    pub map: Vec<String>,

    /// Download each file even if it is unchanged. A directory is always read whole
    #[arg(short, long)]
    pub full: bool,

    /// Wait this long before the first run
    #[arg(short, long, value_name = "SECONDS", value_parser = parse_duration)]
    pub sleep: Option<Duration>,

    #[command(flatten)]
    pub overrides: Overrides,

    /// Do as `release NAME` does, in this one run; may be repeated
    #[arg(long, value_name = "NAME", conflicts_with_all = ["every", "follow", "map"])]
    pub release: Vec<OsString>,

    /// Show who would be added, changed and removed, and who is held, and write nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Run again after about this long, such as 60s, until SIGTERM; a failed run does not end it
    #[arg(long, value_name = "DURATION", value_parser = parse_period)]
    pub every: Option<Duration>,

    /// Hear of each change, until SIGTERM; a server that tells of none is read as --every says, or
    /// every minute
    #[arg(long, conflicts_with_all = ["dry_run", "map"])]
    pub follow: bool,

    /// After each good sync, do as `publish --prefix PREFIX` does
    #[arg(id = "prefix", long = "publish", value_name = "PREFIX", value_parser = parse_name, conflicts_with = "map")]
    pub publish: Option<String>,

    #[command(flatten)]
    pub feed: FeedTarget,

    #[command(flatten)]
    pub cluster: Cluster,
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct Overrides {
    /// Let up to N entries or memberships go from each map, whatever share of it they are
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    pub allow_removed: usize,

    /// Lift every hold, and believe the directory even if it is older than it was
    #[arg(long, alias = "force")]
    pub force_write: bool,

    /// Send SIGTERM to a run that holds the lock, and take it
    #[arg(long)]
    pub force_lock: bool,
}
