use anyhow::{Result, ensure};
use nix::unistd::geteuid;

use crate::output::say;
use crate::setup::changes::{Changes, remove_if_empty};
use crate::setup::{self, RECORD, Record, sshd_hook};
use crate::system::nsswitch::{self, Line};
use crate::system::sudoers;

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
    let record = Record::read()?;
    let mut changes = Changes::default();
    if record.owns(sudoers::DROP_IN)? {
        changes.own(sudoers::DROP_IN, None, 0)?;
    }
    sshd_hook::plan_removing(&mut changes, &record)?;
    let settings = record.nsswitch_without_us()?;
    if settings.as_deref().and_then(|text| Line::find(text, "passwd")?.position()).is_some() {
        say!(
            "`{}` stays in {}: there is no record that enable put it there",
            nsswitch::SERVICE,
            nsswitch::PATH
        );
    }
    changes.edit(nsswitch::PATH, settings)?;
    changes.own(RECORD, None, 0)?;
    if changes.is_empty() {
        say!("not enabled; nothing to change");
        return Ok(true);
    }
    if !args.dry_run {
        // A fault elsewhere in the settings must not keep ours in place, so nothing can veto this.
        // sshd is reloaded only if its settings pass.
        changes.apply(|| Ok(()))?;
        remove_if_empty(&record.created_folders);
    }
    changes.print(args.dry_run, RECORD);
    Ok(args.dry_run || setup::announce(&changes))
}
