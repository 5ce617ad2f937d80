use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;

use anyhow::{Context, Result, anyhow, ensure};
use nix::unistd::geteuid;
use nsscache_common::Escaped;
use nsscache_node::policy::Enforcer;
use nsscache_node::sessions::{Outcome, Sweeper, Swept, end_user};

use crate::flags::{PolicyFolder, folder_or_default};
use crate::report::audit;
use crate::report::output::{Printer, say};
use crate::sessions;

/// End all that a user runs on this node, and say what was ended and what was left
///
/// That is her connections, her detached processes, her `systemd --user` and linger, and what she runs
/// through sudo. It does not keep her from coming back: lock her first, or use `deny`.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl end jdoe --dry-run")]
pub struct Args {
    /// Her name, also if she has left, or her uid
    #[arg(required_unless_present = "held", conflicts_with = "held")]
    user: Option<OsString>,

    /// Agree to what `on_revoke` has held back, since many users were shut out at once
    #[arg(long)]
    held: bool,

    #[command(flatten)]
    folder: PolicyFolder,

    /// Say what would be ended, and end nothing
    #[arg(long)]
    dry_run: bool,
}

pub fn run(args: &Args) -> Result<bool> {
    ensure!(geteuid().is_root() || (args.dry_run && !args.held), "end needs root");
    let verb = format!(
        "end {}",
        args.user.as_ref().map_or("--held".into(), |it| Escaped(it.as_bytes()).to_string())
    );
    let ended = args.end().and_then(|Swept { outcomes, problems }| {
        match args.dry_run {
            true => outcomes.iter().flat_map(Outcome::lines).for_each(|line| say!("{line}")),
            false => sessions::record(&verb, &outcomes, sessions::print),
        }
        if outcomes.iter().all(Outcome::is_empty) {
            say!("nothing to end");
        }
        if problems.is_empty() { Ok(true) } else { Err(anyhow!(problems.join("; "))) }
    });
    ended.inspect_err(|error| _ = (!args.dry_run).then(|| audit::record(&verb, &[], Some(error))))
}

impl Args {
    fn end(&self) -> Result<Swept> {
        let folder = folder_or_default(&self.folder.dir);
        let Some(user) = &self.user else {
            let sweeper =
                Sweeper::of(&folder).context("logins on this machine do not go by those maps");
            return Ok(sweeper?.look(true, self.dry_run));
        };
        let enforcer = Enforcer::new(&folder, true, &Printer);
        let outcome = end_user(user.as_bytes(), enforcer.places(), self.dry_run, &Printer)?;
        Ok(Swept { problems: Vec::from_iter(outcome.failure()), outcomes: vec![outcome] })
    }
}
