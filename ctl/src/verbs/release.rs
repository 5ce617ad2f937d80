use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::Result;
use nsscache_common::Escaped;
use nsscache_common::clock::now;
use nsscache_sync::has_name;
use nsscache_sync::ledger::Ledger;

use super::sync;
use crate::flags::Common;
use crate::report::audit;

/// Let other entries have the names, ids and homes that a user or group has left or given up
///
/// Whoever gets them next gets its files, and all that is granted to the name. Run it where the sync
/// runs; the next sync acts on it.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl release jdoe")]
pub struct Args {
    #[arg(required = true, value_name = "NAME")]
    names: Vec<OsString>,

    #[command(flatten)]
    common: Common,
}

pub fn run(args: &Args, before_verb: &Common) -> Result<bool> {
    let setup = sync::setup_of(&args.common.or(before_verb))?;
    let names = Vec::from_iter(args.names.iter().map(|name| name.as_bytes()));
    setup.files.edit_ledger(setup.config.ledger_folder()?, |ledger, further| {
        Ledger::with_released(ledger, &names, now(), &|name| has_name(further, name))
    })?;
    names.iter().for_each(|name| {
        audit::announce("release", format!("{}: released, from the next sync on", Escaped(name)))
    });
    Ok(true)
}
