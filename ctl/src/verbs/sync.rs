use std::path::PathBuf;
use std::time::Duration;
use std::{env, process, thread};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};

use crate::delivery::{self, Request, WRITING};
use crate::output::{parse_duration, warn};
use crate::publishing::{Cluster, parse_name};

/// The options that nsscache takes before its verb. They work on either side of it.
#[derive(clap::Args)]
pub struct Common {
    /// For sync: the configuration [default: $NSSCACHE_CONFIG, or /etc/nsscache.conf]
    #[arg(short = 'c', long, value_name = "FILE", visible_alias = "config")]
    config_file: Option<PathBuf>,

    /// For sync: also name each entry that is added, changed or removed
    #[arg(short, long, action = clap::ArgAction::Count, visible_short_alias = 'd', visible_alias = "debug")]
    verbose: u8,
}

/// Fetch the directory from LDAP or SCIM, and write all of its maps or none
#[derive(clap::Args)]
#[command(
    visible_alias = "update",
    after_help = "Example:\n  nsscachectl sync -c /etc/nsscache.conf --dry-run"
)]
pub struct Args {
    #[command(flatten)]
    common: Common,

    /// Write only this map; may be repeated
    #[arg(short, long)]
    map: Vec<String>,

    /// Accepted as in nsscache; every run is a full one
    #[arg(short, long)]
    full: bool,

    /// Write even an empty map, or one that has lost many entries
    #[arg(long)]
    force_write: bool,

    /// Show who would be added, changed and removed, and write nothing
    #[arg(long)]
    dry_run: bool,

    /// Run again after about this long, such as 60s, until SIGTERM; a failed run does not end it
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    every: Option<Duration>,

    /// After each good sync, do as `publish --prefix PREFIX` does
    #[arg(id = "prefix", long = "publish", value_name = "PREFIX", value_parser = parse_name, conflicts_with = "map")]
    publish: Option<String>,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(args: Args, before_verb: Common) -> Result<bool> {
    let named = args
        .common
        .config_file
        .or(before_verb.config_file)
        .or(env::var_os("NSSCACHE_CONFIG").map(PathBuf::from));
    let request = Request {
        config: &named.unwrap_or("/etc/nsscache.conf".into()),
        maps: &args.map,
        force_write: args.force_write,
        dry_run: args.dry_run,
        verbose: args.common.verbose > 0 || before_verb.verbose > 0,
        publish: args.publish.map(|prefix| args.cluster.with_prefix(prefix)),
    };
    let Some(period) = args.every else { return delivery::run(&request).map(|()| true) };
    exit_on_signal()?;
    loop {
        if let Err(error) = delivery::run(&request) {
            warn!("nsscachectl: {error:#}");
        }
        // A tenth either way keeps a fleet from asking in step.
        thread::sleep(period.mul_f64(0.9 + 0.2 * fastrand::f64()));
    }
}

/// As a container's first process, we would otherwise ignore these signals.
fn exit_on_signal() -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    thread::spawn(move || {
        if signals.wait().is_ok() {
            let _not_writing = WRITING.lock();
            process::exit(0);
        }
    });
    Ok(())
}
