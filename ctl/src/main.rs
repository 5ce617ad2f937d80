//! `nsscachectl`: the operator's tool.

mod compat;
mod flags;
mod jobs;
mod report;
mod service;
mod verbs;

use std::process::ExitCode;

use clap::Parser;
use nsscache_node::state::lock::Locked;

use crate::report::output::warn;

/// nsscache's status for a run that found another at work.
const EXIT_LOCKED: u8 = 200;

/// Look after the cache files that libnss_cache and nsscache-authkeys answer from
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 when all is well, 1 for a problem, 2 for usage.")]
struct Cli {
    #[command(flatten)]
    before_verb: flags::Common,

    #[command(subcommand)]
    verb: verbs::Verb,
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.verb.run(&cli.before_verb).unwrap_or_else(|error| {
        warn!("nsscachectl: {error:#}");
        if error.is::<Locked>() { EXIT_LOCKED.into() } else { ExitCode::FAILURE }
    })
}
