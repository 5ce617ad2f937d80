//! One module for each verb. Each `run` says whether all is well.

mod after_upgrade;
mod check;
mod compare;
mod deny;
mod disable;
mod doctor;
mod enable;
mod end;
mod export;
mod fleet;
mod history;
mod homes;
mod import_sssd;
mod index;
mod manuals;
mod policy;
mod publish;
mod pull;
mod refused;
mod release;
mod rollback;
mod serve_nscd;
mod slurm;
mod status;
mod sync;
mod watch;

use anyhow::Result;
use clap::{CommandFactory, Parser};

use crate::compat::verify;
use crate::flags::Common;

/// Look after the cache files that libnss_cache and nsscache-authkeys answer from
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 when all is well, 1 for a problem, 2 for usage.")]
pub struct Cli {
    #[command(flatten)]
    before_verb: Common,

    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    Sync(sync::Args),
    Verify(verify::Args),
    Publish(publish::Args),
    Pull(pull::Args),
    Enable(enable::Args),
    Disable(disable::Args),
    Policy(policy::Args),
    /// Shut one user out of this node, or with --feed of all nodes, at once, whatever the sync or the policy says
    #[command(after_help = "Example:\n  nsscachectl deny jdoe")]
    Deny(deny::Args),
    /// Undo `deny`
    #[command(after_help = "Example:\n  nsscachectl allow jdoe")]
    Allow(deny::Args),
    End(end::Args),
    Slurm(slurm::Args),
    Release(release::Args),
    Refused(refused::Args),
    Fleet(fleet::Args),
    History(history::Args),
    Rollback(rollback::Args),
    /// End a `rollback`
    #[command(after_help = "Example:\n  nsscachectl resume --feed /srv/feed --sign-key feed.key")]
    Resume(rollback::Publisher),
    ImportSssd(import_sssd::Args),
    Compare(compare::Args),
    Doctor(doctor::Args),
    Check(check::Args),
    Status(status::Args),
    Index(index::Args),
    Watch(watch::Args),
    Homes(homes::Args),
    ServeNscd(serve_nscd::Args),
    Export(export::Args),
    #[command(hide = true)]
    Manuals(manuals::Args),
    #[command(hide = true)]
    AfterUpgrade,
}

impl Cli {
    pub fn run(&self) -> Result<bool> {
        match &self.verb {
            Verb::Sync(args) => sync::run(args, &self.before_verb),
            Verb::Verify(args) => verify::run(args, &self.before_verb, sync::try_quietly),
            Verb::Publish(args) => publish::run(args),
            Verb::Pull(args) => pull::run(args),
            Verb::Enable(args) => enable::run(args),
            Verb::Disable(args) => disable::run(args),
            Verb::Policy(args) => policy::run(args),
            Verb::Deny(args) => deny::run(args, true, &self.before_verb),
            Verb::Allow(args) => deny::run(args, false, &self.before_verb),
            Verb::End(args) => end::run(args),
            Verb::Slurm(args) => slurm::run(args),
            Verb::Release(args) => release::run(args, &self.before_verb),
            Verb::Refused(args) => refused::run(args),
            Verb::Fleet(args) => fleet::run(args),
            Verb::History(args) => history::run(args, &self.before_verb),
            Verb::Rollback(args) => rollback::run(args, &self.before_verb),
            Verb::Resume(args) => rollback::resume(args, &self.before_verb),
            Verb::AfterUpgrade => after_upgrade::run(),
            Verb::ImportSssd(args) => import_sssd::run(args),
            Verb::Compare(args) => compare::run(args),
            Verb::Doctor(args) => doctor::run(args),
            Verb::Check(args) => check::run(args),
            Verb::Status(args) => status::run(args, &self.before_verb),
            Verb::Index(args) => index::run(args),
            Verb::Watch(args) => watch::run(args),
            Verb::Homes(args) => homes::run(args),
            Verb::ServeNscd(args) => serve_nscd::run(args),
            Verb::Export(args) => export::run(args),
            Verb::Manuals(args) => manuals::run(args, Self::command),
        }
    }
}
