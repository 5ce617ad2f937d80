use std::path::PathBuf;

use anyhow::Result;
use clap::Command;
use clap_complete::{Shell, generate_to};
use clap_mangen::Man;
use nsscache_node::fs::create_folder;

/// Write the manual pages and shell completions, for packagers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl manuals debian/generated")]
pub struct Args {
    dir: PathBuf,
}

pub fn run(args: &Args, command_line: fn() -> Command) -> Result<bool> {
    create_folder(&args.dir)?;
    let mut tool = command_line().disable_help_subcommand(true);
    tool.build();
    for command in tool.get_subcommands().filter(|verb| !verb.is_hide_set()).chain([&tool]) {
        Man::new(command.clone()).generate_to(&args.dir)?;
    }
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        generate_to(shell, &mut command_line(), "nsscachectl", &args.dir)?;
    }
    Ok(true)
}
