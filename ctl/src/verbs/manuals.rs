use std::path::PathBuf;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::{Shell, generate_to};
use clap_mangen::Man;
use nsscache_node::fs::create_folder;

use crate::Cli;

/// Write the manual pages and shell completions, for packagers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl manuals debian/generated")]
pub struct Args {
    dir: PathBuf,
}

pub fn run(args: &Args) -> Result<bool> {
    create_folder(&args.dir)?;
    let mut tool = Cli::command().disable_help_subcommand(true);
    tool.build();
    for command in tool.get_subcommands().filter(|verb| !verb.is_hide_set()).chain([&tool]) {
        Man::new(command.clone()).generate_to(&args.dir)?;
    }
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        generate_to(shell, &mut Cli::command(), "nsscachectl", &args.dir)?;
    }
    Ok(true)
}
