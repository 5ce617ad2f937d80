use std::path::PathBuf;

use anyhow::Result;
use clap::Command;
use clap_complete::{Shell, generate_to};
use nsscache_node::fs::create_folder;

/// Write the manual pages and shell completions, for packagers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl manuals debian/generated")]
pub struct Args {
    dir: PathBuf,
}

pub fn run(args: &Args, command_line: fn() -> Command) -> Result<bool> {
    create_folder(&args.dir)?;
    clap_mangen::generate_to(command_line(), &args.dir)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        generate_to(shell, &mut command_line(), "nsscachectl", &args.dir)?;
    }
    Ok(true)
}
