//! `nsscache-ssh-ca`: an SSH certificate for whoever has a token that the decision admits.

mod authority;
mod serve;

use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use nsscache_sso_service::output;

/// Certify the SSH keys of the directory's users, for some hours after a single sign-on
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 when all is well, 1 for a problem, 2 for usage.")]
enum Verb {
    Serve(Box<serve::Args>),
    /// Write the manual pages, for packagers
    Manuals {
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    output::run("nsscache-ssh-ca", || {
        match Verb::parse() {
            Verb::Serve(args) => serve::run(*args)?,
            Verb::Manuals { dir } => {
                fs::create_dir_all(&dir)?;
                clap_mangen::generate_to(Verb::command(), dir)?;
            }
        }
        Ok(true)
    })
}
