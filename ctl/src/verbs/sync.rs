use std::thread;
use std::time::Duration;

use anyhow::Result;

use crate::flags::{Cluster, Common, FeedTarget, parse_duration, parse_name};
use crate::jobs::follow::Following;
use crate::jobs::sync::Request;
use crate::report::console::Detail;
use crate::report::output::{say, warn};
use crate::service::{Shutdown, jittered, parse_period};

/// With --follow, where the server tells of no changes.
const POLL_PERIOD: Duration = Duration::from_secs(60);

/// Fetch the directory from LDAP or SCIM, and write all of its maps or none
#[derive(clap::Args)]
#[command(
    visible_aliases = ["update", "repair"],
    after_help = "Example:\n  nsscachectl sync -c /etc/nsscache.conf --dry-run\n  \
                  nsscachectl sync --follow --feed /srv/feed --sign-key feed.key"
)]
pub struct Args {
    #[command(flatten)]
    common: Common,

    /// Write only this map; may be repeated
    #[arg(short, long, conflicts_with = "feed")]
    map: Vec<String>,

    /// Download each file even if it is unchanged. LDAP and SCIM are always read whole
    #[arg(short, long)]
    full: bool,

    /// Wait this long before the first run
    #[arg(short, long, value_name = "SECONDS", value_parser = parse_duration)]
    sleep: Option<Duration>,

    /// Let up to N entries or memberships go from each map, whatever share of it they are
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    allow_removed: usize,

    /// Lift every guard: write even an empty map, or one that has lost many entries
    #[arg(long, alias = "force")]
    force_write: bool,

    /// Send SIGTERM to a run that holds the lock, and take it
    #[arg(long)]
    force_lock: bool,

    /// Show who would be added, changed and removed, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Run again after about this long, such as 60s, until SIGTERM; a failed run does not end it
    #[arg(long, value_name = "DURATION", value_parser = parse_period)]
    every: Option<Duration>,

    /// Hear of each change, until SIGTERM; a server that tells of none is read as --every says, or
    /// every minute
    #[arg(long, conflicts_with_all = ["dry_run", "map"])]
    follow: bool,

    /// After each good sync, do as `publish --prefix PREFIX` does
    #[arg(id = "prefix", long = "publish", value_name = "PREFIX", value_parser = parse_name, conflicts_with = "map")]
    publish: Option<String>,

    #[command(flatten)]
    feed: FeedTarget,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(args: Args, before_verb: &Common) -> Result<bool> {
    let common = args.common.or(before_verb);
    let is_service = args.every.is_some() || args.follow;
    let request = Request {
        config: common.config_path(),
        maps: &args.map,
        full: args.full,
        force_write: args.force_write,
        force_lock: args.force_lock,
        allow_removed: args.allow_removed,
        dry_run: args.dry_run,
        detail: if common.verbose > 0 || args.dry_run { Detail::Entries } else { Detail::Counts },
        publish: args.publish.map(|prefix| args.cluster.with_prefix(prefix)),
        feed: args.feed,
        shutdown: if is_service { Shutdown::on_signal()? } else { Default::default() },
    };
    thread::sleep(args.sleep.unwrap_or_default());
    if args.follow {
        Following::new(request, args.every.unwrap_or(POLL_PERIOD)).run();
    }
    let run_once = || {
        request.run().inspect(|()| {
            if request.dry_run {
                say!("dry run: nothing was written");
            }
        })
    };
    let Some(period) = args.every else { return run_once().map(|()| true) };
    loop {
        if let Err(error) = run_once() {
            warn!("nsscachectl: {error:#}");
        }
        thread::sleep(jittered(period));
    }
}
