use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, process, thread};

use anyhow::Result;
use nix::sys::signal::{SigSet, Signal};
use nsscache_common::Map;
use nsscache_delivery::kubernetes::{Connection, Layout, Secrets};
use nsscache_generation::Destination;
use nsscache_node::maps::files::{Files, Target};
use nsscache_node::maps::lock::{self, Locked};
use nsscache_node::maps::outcome;
use nsscache_sync::config::Config;
use nsscache_sync::{Progress, Run, STATE_FILES, WRITING};

use crate::audit;
use crate::console::Console;
use crate::flags::{Cluster, parse_duration, parse_name};
use crate::output::{say, say_stored, warn};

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

struct Request<'a> {
    config: &'a Path,
    maps: &'a [String],
    force_write: bool,
    dry_run: bool,
    verbose: bool,
    publish: Option<(Connection, Layout)>,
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
    let Some(period) = args.every else { return request.run().map(|()| true) };
    exit_on_signal()?;
    loop {
        if let Err(error) = request.run() {
            warn!("nsscachectl: {error:#}");
        }
        // A tenth either way keeps a fleet from asking in step.
        thread::sleep(period.mul_f64(0.9 + 0.2 * fastrand::f64()));
    }
}

impl Request<'_> {
    fn run(&self) -> Result<()> {
        let console = Console::new(self.verbose || self.dry_run);
        let outcome = self.run_and_record(&console);
        let changes = console.finish();
        if !self.dry_run {
            let to =
                self.publish.as_ref().map(|(_, layout)| format!(" --publish {}", layout.prefix));
            audit::record(&format!("sync{}", to.unwrap_or_default()), &changes, &outcome);
        }
        outcome
    }

    fn run_and_record(&self, console: &Console) -> Result<()> {
        let config = Config::read(self.config)?;
        config.warnings.iter().for_each(|warning| console.warn(warning));
        let maps = config.maps(self.maps)?;
        let mut files = files(&config, &maps)?;
        let &Self { force_write, dry_run, .. } = self;
        let run = Run { config: &config, maps: &maps, force_write, dry_run, progress: console };
        if dry_run {
            return self.sync(&run, &mut files).map(|()| say!("dry run: nothing was written"));
        }
        let (_lock, synced) = match lock::take(config.settings(Map::Passwd).get("lockfile")) {
            Ok(lock) => (Some(lock), self.sync(&run, &mut files)),
            // The run that has the lock records its own outcome.
            Err(error) if error.is::<Locked>() => return Err(error),
            Err(error) => (None, Err(error)),
        };
        let recorded = outcome::record(&files.folders(), self.maps.is_empty(), &synced);
        synced.and(recorded)
    }

    fn sync(&self, run: &Run<'_>, files: &mut Files) -> Result<()> {
        let Some((connection, layout)) = self.publish.clone() else {
            return run.sync(files, &mut []);
        };
        let warn = |warning: &str| run.progress.warn(warning);
        let mut secrets = Secrets::new(connection, layout, run.maps.into(), &warn).with_state();
        let synced = run.sync(files, &mut [&mut secrets as &mut dyn Destination]);
        say_stored(&secrets.stored, self.dry_run);
        synced
    }
}

fn files(config: &Config, maps: &[Map]) -> Result<Files> {
    let mut targets = Vec::new();
    for settings in maps.iter().map(|&map| config.settings(map)) {
        let (path, timestamps) = (settings.path()?, settings.required("timestamp_dir")?);
        targets.push(Target { map: settings.map, path, timestamps: Some(timestamps.into()) });
    }
    let state_folder = config.settings(maps.first().copied().unwrap_or(Map::Passwd));
    // Even a run that leaves passwd alone must know who has gone from it.
    if !maps.contains(&Map::Passwd)
        && let Ok(path) = config.settings(Map::Passwd).path()
    {
        targets.push(Target { map: Map::Passwd, path, timestamps: None });
    }
    Ok(Files::new(targets, state_folder.required("files_dir")?.into(), STATE_FILES))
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
