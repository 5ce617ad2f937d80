use anyhow::{Result, ensure};
use nix::unistd::geteuid;
use nsscache_node::settings;

use crate::report::edits;
use crate::report::output::{Printer, say};

/// Remove what `enable` added, and nothing else
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl disable --dry-run")]
pub struct Args {
    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    ensure!(args.dry_run || geteuid().is_root(), "disable needs root");
    let changes =
        edits::report("disable", args.dry_run, settings::disable(args.dry_run, &Printer))?;
    if changes.is_empty() {
        say!("not enabled; nothing to change");
    }
    Ok(args.dry_run || settings::announce(&changes, &Printer))
}
