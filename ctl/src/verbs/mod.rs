//! One file a verb. Each `run` says whether all is well.

mod check;
mod deny;
mod disable;
mod doctor;
mod enable;
mod export;
mod homes;
mod index;
mod manuals;
mod policy;
mod publish;
mod pull;
mod serve_nscd;
mod status;
mod sync;
mod watch;

use std::process::ExitCode;

use anyhow::Result;

use crate::compat::verify;
use crate::flags::Common;

#[derive(clap::Subcommand)]
pub enum Verb {
    Sync(sync::Args),
    Verify(verify::Args),
    Publish(publish::Args),
    Pull(pull::Args),
    Enable(enable::Args),
    Disable(disable::Args),
    Policy(policy::Args),
    /// Shut one user out of this node at once, whatever the sync or the policy says
    #[command(after_help = "Example:\n  nsscachectl deny jdoe")]
    Deny(deny::Args),
    /// Undo `deny`
    #[command(after_help = "Example:\n  nsscachectl allow jdoe")]
    Allow(deny::Args),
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
}

impl Verb {
    pub fn run(self, before_verb: &Common) -> Result<ExitCode> {
        let is_well = match self {
            Self::Sync(args) => sync::run(args, before_verb),
            Self::Verify(args) => verify::run(&args, before_verb),
            Self::Publish(args) => publish::run(&args),
            Self::Pull(args) => pull::run(&args),
            Self::Enable(args) => enable::run(args),
            Self::Disable(args) => disable::run(&args),
            Self::Policy(args) => policy::run(&args),
            Self::Deny(args) => deny::run(&args, true),
            Self::Allow(args) => deny::run(&args, false),
            Self::Doctor(args) => doctor::run(&args),
            Self::Check(args) => check::run(&args),
            Self::Status(args) => status::run(&args, before_verb),
            Self::Index(args) => index::run(&args),
            Self::Watch(args) => watch::run(&args),
            Self::Homes(args) => homes::run(&args),
            Self::ServeNscd(args) => serve_nscd::run(&args),
            Self::Export(args) => export::run(&args),
            Self::Manuals(args) => manuals::run(&args),
        }?;
        Ok(if is_well { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
