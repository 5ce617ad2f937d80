//! `nsscache-ssh`: logging in to an OpenID Connect issuer, and keeping a certificate ready for ssh.

mod certificate;
mod profile;
mod setup;
mod ssh_config;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use profile::Profile;

/// Use ssh on a cluster whose users are those of the directory, with no key to hand in
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 when all is well, 1 for a problem, 2 for usage.")]
enum Verb {
    Setup(Box<setup::Args>),
    /// Get a new certificate now, and log in if that is needed, which ssh does by itself only on a terminal
    Login(Profile),
    /// Forget the certificate, and the tokens that kubectl shares
    Logout(Profile),
    /// Get a new certificate if it is time; ssh runs this
    Renew(Profile),
    /// Write the manual pages, for packagers
    Manuals {
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    let outcome = match Verb::parse() {
        Verb::Setup(args) => args.run(),
        Verb::Login(profile) => certificate::log_in(&profile),
        Verb::Logout(profile) => certificate::log_out(&profile),
        Verb::Renew(profile) => certificate::renew(&profile),
        Verb::Manuals { dir } => write_manuals(&dir),
    };
    nsscache_sso_login::end("nsscache-ssh", outcome)
}

fn write_manuals(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    Ok(clap_mangen::generate_to(Verb::command(), folder)?)
}
