use std::path::PathBuf;

use anyhow::Result;
use nsscache_generation::policy::Leavers;
use nsscache_node::Notes;
use nsscache_node::policy::{Enforcer, node_labels, read_items};
use nsscache_node::revoked::stamps;
use nsscache_node::slurm::{self, Options};
use nsscache_node::state::slurm::FOLDER;

use crate::flags::{PolicyFolder, folder_or_default};
use crate::report::audit;
use crate::report::output::{problem, say};
use crate::report::repeats::RepeatFilter;
use crate::service::{self, POLL, Pace, Pause, Shutdown};

const VERB: &str = "slurm";

/// Make Slurm's users, accounts and associations match the policy and the maps
///
/// A user who is shut out cannot submit, and her waiting jobs are held, until she is let in again. Run
/// it beside slurmctld, as root or Slurm's user.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl slurm --dry-run")]
pub struct Args {
    /// Do so at each change of the maps, until SIGTERM; a failure does not end it
    #[arg(long, conflicts_with_all = ["dry_run", "allow_removed", "cancel_held"])]
    follow: bool,

    /// Say what would be done, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Let up to this many associations go whose loss is held
    #[arg(long, value_name = "N", default_value_t = 0, hide_default_value = true)]
    allow_removed: usize,

    /// Agree to end the running jobs that `on_revoke` has held back
    #[arg(long)]
    cancel_held: bool,

    /// Also take `[[slurm_account]]` and `on_revoke` from the items in this folder
    #[arg(long, value_name = "DIR")]
    policy: Option<PathBuf>,

    #[command(flatten)]
    folder: PolicyFolder,

    /// The folder for the record of what it has made and has to put back
    #[arg(long, value_name = "DIR", default_value = FOLDER)]
    state: PathBuf,
}

struct Reporter {
    dry_run: bool,
    repeats: RepeatFilter,
}

pub fn run(args: &Args) -> Result<bool> {
    let (folder, notes) = (
        folder_or_default(&args.folder.dir),
        Reporter { dry_run: args.dry_run, repeats: RepeatFilter::default() },
    );
    let enforcer = Enforcer::new(&folder, true, &notes);
    let run = || {
        // A policy that cannot be read holds up no lock.
        let leavers = args.leavers(&enforcer, &notes);
        let options = Options {
            places: enforcer.places(),
            state: &args.state,
            leavers: leavers.as_ref().ok().cloned().flatten(),
            allow_removed: args.allow_removed,
            cancels_held: args.cancel_held,
            dry_run: args.dry_run,
        };
        let outcome = slurm::run(&options, &notes);
        leavers.and(outcome).inspect_err(|error| {
            if !args.dry_run && notes.repeats.is_new(&format!("{error:#}")) {
                audit::record(VERB, &[], Some(error));
            }
        })
    };
    if !args.follow {
        return run()
            .map(|has_changed| {
                _ = (!has_changed).then(|| say!("Slurm is in step; nothing to change"))
            })
            .map(|()| true);
    }
    let (_shutdown, mut pace) = (Shutdown::on_signal()?, Pace::new());
    service::run(|| {
        if pace.is_due(stamps(enforcer.places())) {
            let outcome = run();
            notes.repeats.report_round(outcome.as_ref().err(), "maps");
            pace.note_look(outcome.unwrap_or_default());
        }
        Ok(Pause::Exactly(POLL))
    })
}

impl Args {
    fn leavers(&self, enforcer: &Enforcer<'_>, notes: &dyn Notes) -> Result<Option<Leavers>> {
        let of_node = enforcer.leavers()?;
        let Some(folder) = &self.policy else { return Ok(of_node) };
        let own = read_items(folder, notes)?.merged(&node_labels(&[])?)?.leavers();
        Ok(Some(own.or(of_node.unwrap_or_default())))
    }
}

impl Notes for Reporter {
    fn tell(&self, change: &str) {
        if self.dry_run { say!("{change}") } else { audit::announce(VERB, change.into()) }
    }

    fn complain(&self, message: &str) {
        if self.repeats.is_new(message) {
            problem(message);
        }
    }
}
