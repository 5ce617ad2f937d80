//! `nsscachectl`: the operator's tool.

mod compat;
mod flags;
mod report;
mod service;
mod sessions;
mod verbs;

use std::process::ExitCode;

use clap::Parser;
use nsscache_node::state::lock::Locked;

use crate::report::output::problem;

/// nsscache's status for a run that found another at work.
const EXIT_LOCKED: u8 = 200;

fn main() -> ExitCode {
    match verbs::Cli::parse().run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            problem(&error);
            if error.is::<Locked>() { EXIT_LOCKED.into() } else { ExitCode::FAILURE }
        }
    }
}
