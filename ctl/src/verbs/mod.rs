//! One file a verb.

mod index;

use std::process::ExitCode;

use anyhow::Result;

#[derive(clap::Subcommand)]
pub enum Verb {
    Index(index::Args),
}

impl Verb {
    pub fn run(self) -> Result<ExitCode> {
        let is_well = match self {
            Self::Index(args) => index::run(&args),
        }?;
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
