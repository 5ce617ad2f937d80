//! `nsscache-krb`: the keeper, the user's commands, and what the Slurm plugin runs.

mod cgroup;
mod client;
mod config;
mod doctor;
mod hooks;
mod job;
mod keeper;
mod log;
mod privileged;
mod slurm;
mod timed_stream;
mod user;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::config::Config;

/// Kerberos tickets and AFS tokens that follow a Slurm job
///
/// With a ticket from `kinit -f`, sbatch, srun and salloc need nothing more.
#[derive(Parser)]
#[command(version, after_help = "Example:\n  kinit -f -r 7d && nsscache-krb deposit")]
struct Cli {
    /// The settings
    #[arg(long, global = true, value_name = "FILE", default_value = config::DEFAULT_PATH)]
    config: PathBuf,

    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Hand in your present ticket, for your waiting and running jobs
    Deposit,
    /// Show the ticket that is held for you, or exit 1
    Status,
    /// Destroy it; your running jobs lose theirs at their next check
    Forget,
    /// Check the keytab, clock, KDC, keeper and plugin, and name the fix
    Doctor,
    /// Hold and renew the tickets, beside slurmctld
    Keeper,
    #[command(subcommand, hide = true)]
    Hook(hooks::Hook),
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("nsscache-krb: {}", log::one_line(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> Result<bool> {
    let config = || Config::read(&cli.config);
    let (text, succeeded) = match cli.verb {
        Verb::Deposit => (user::deposit(&config()?)?, true),
        Verb::Status => user::status(&config()?)?,
        Verb::Forget => (user::forget(&config()?)?, true),
        Verb::Doctor => doctor::run(&cli.config),
        Verb::Keeper => return keeper::run(config()?).map(|()| true),
        Verb::Hook(hook) => {
            hooks::run(hook, &cli.config);
            return Ok(true);
        }
    };
    writeln!(io::stdout(), "{}", text.trim_end())?;
    Ok(succeeded)
}
