//! `sync` connects the directory, this machine's files and the other destinations, whose libraries
//! may not use each other.

mod ahead;
mod args;
mod follow;
mod setup;
mod syncer;

use std::thread;

use anyhow::Result;
use nsscache_sync::config::Config;

use crate::flags::Common;
use crate::report::console::{Console, Detail};
use crate::report::output::{problem, say};
use crate::service::{self, Pause, Shutdown};
use crate::sessions;
pub use args::Args;
pub use setup::Setup;
use syncer::Syncer;

pub fn run(args: &Args, before_verb: &Common) -> Result<bool> {
    let common = args.common.or(before_verb);
    let shutdown = Shutdown::on_signal_if(args.every.is_some() || args.follow)?;
    let detail = if common.verbose > 0 || args.dry_run { Detail::Entries } else { Detail::Counts };
    let syncer = || Syncer::new(args, common.config_path(), detail, &shutdown);
    let (path, is_real) = (common.config_path(), !args.dry_run);
    let maps = move || {
        Some(Config::read(&path).ok()?.ledger_folder().ok()?.to_owned()).filter(|_| is_real)
    };
    if args.every.is_some() || args.follow {
        sessions::keep_sweeping(maps.clone());
    }
    thread::sleep(args.sleep.unwrap_or_default());
    if args.follow {
        return follow::run(syncer());
    }
    let Some(period) = args.every else {
        let synced = syncer().run().map(|()| say_if_dry_run(args)).map(|()| true);
        return match maps() {
            Some(folder) => sessions::after(synced, &folder),
            None => synced,
        };
    };
    service::run(|| {
        syncer().run().map_or_else(problem, |()| say_if_dry_run(args));
        Ok(Pause::About(period))
    })
}

/// A dry run that prints no changes, for `verify`.
pub fn try_quietly(common: &Common, maps: &[String]) -> Result<()> {
    let args = Args { map: maps.into(), dry_run: true, ..Args::default() };
    Syncer::new(&args, common.config_path(), Detail::Nothing, &Shutdown::default()).run()
}

pub fn setup_of(common: &Common) -> Result<Setup> {
    let (args, console) = (
        Args { dry_run: true, ..Args::default() },
        Console::new(Detail::Nothing, Default::default()),
    );
    Setup::read(&common.config_path(), &args, &console)
}

fn say_if_dry_run(args: &Args) {
    if args.dry_run {
        say!("dry run: nothing was written");
    }
}
