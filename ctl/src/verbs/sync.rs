use std::time::Duration;
use std::{process, thread};

use anyhow::{Result, ensure};
use nix::sys::signal::{SigSet, Signal};
use nsscache_sync::WRITING;

use crate::console::Detail;
use crate::flags::{Cluster, Common, parse_duration, parse_name};
use crate::output::{say, warn};
use crate::syncing::{RUNNING, Request};

/// Fetch the directory from LDAP or SCIM, and write all of its maps or none
#[derive(clap::Args)]
#[command(
    visible_aliases = ["update", "repair"],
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

    /// After each good sync, do as `publish --prefix PREFIX` does
    #[arg(id = "prefix", long = "publish", value_name = "PREFIX", value_parser = parse_name, conflicts_with = "map")]
    publish: Option<String>,

    #[command(flatten)]
    cluster: Cluster,
}

pub fn run(args: Args, before_verb: &Common) -> Result<bool> {
    let common = args.common.or(before_verb);
    let request = Request {
        config: common.config_path(),
        maps: &args.map,
        force_write: args.force_write,
        force_lock: args.force_lock,
        allow_removed: args.allow_removed,
        dry_run: args.dry_run,
        detail: if common.verbose > 0 || args.dry_run { Detail::Entries } else { Detail::Counts },
        publish: args.publish.map(|prefix| args.cluster.with_prefix(prefix)),
    };
    let run_once = || {
        request.run().inspect(|()| {
            if request.dry_run {
                say!("dry run: nothing was written");
            }
        })
    };
    if args.every.is_some() {
        exit_on_signal()?;
    }
    thread::sleep(args.sleep.unwrap_or_default());
    let Some(period) = args.every else { return run_once().map(|()| true) };
    loop {
        if let Err(error) = run_once() {
            warn!("nsscachectl: {error:#}");
        }
        // A tenth either way keeps a fleet from asking in step.
        thread::sleep(period.mul_f64(0.9 + 0.2 * fastrand::f64()));
    }
}

fn parse_period(text: &str) -> Result<Duration> {
    let period = parse_duration(text)?;
    ensure!(
        !period.is_zero() && period.as_secs() <= u32::MAX.into(),
        "it has to be above 0, and below a century"
    );
    Ok(period)
}

/// As a container's first process, we would otherwise ignore these signals.
fn exit_on_signal() -> Result<()> {
    let signals = SigSet::from_iter([Signal::SIGTERM, Signal::SIGINT]);
    signals.thread_block()?;
    thread::spawn(move || {
        if signals.wait().is_ok() {
            let _not_writing = WRITING.lock();
            // A loop that is told to stop has not been killed.
            let mut signs = RUNNING.lock();
            signs.iter_mut().flat_map(|signs| signs.drain(..)).for_each(|sign| sign.end(true));
            process::exit(0);
        }
    });
    Ok(())
}
