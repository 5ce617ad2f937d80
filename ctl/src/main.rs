//! `nsscachectl`: the operator's tool.

mod access;
mod cache_dir;
mod checks;
mod diagnosis;
mod entries;
mod home;
mod index_state;
mod indexer;
mod keys;
mod output;
mod replace;
mod setup;
mod system;
mod verbs;

use std::process::ExitCode;

use clap::Parser;

use crate::output::warn;

/// Look after the cache files that libnss_cache and nsscache-authkeys answer from
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 when all is well, 1 for a problem, 2 for usage.")]
struct Cli {
    #[command(subcommand)]
    verb: verbs::Verb,
}

fn main() -> ExitCode {
    Cli::parse().verb.run().unwrap_or_else(|error| {
        warn!("nsscachectl: {error:#}");
        ExitCode::FAILURE
    })
}
