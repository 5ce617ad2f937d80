//! `kubectl nsscache`: logging in to an OpenID Connect issuer, and handing kubectl the token.

mod credential;
mod kubeconfig;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use nsscache_sso_login::Settings;

use credential::session;
use kubeconfig::{Chosen, Setup};

/// Log in to a cluster whose users are those of the directory
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 when all is well, 1 for a problem, 2 for usage.")]
enum Verb {
    Setup(Setup),
    /// Log in now, which kubectl does by itself only on a terminal
    Login(Chosen),
    /// Forget the tokens
    Logout(Chosen),
    /// Print an ExecCredential; kubectl runs this
    Token(Settings),
    /// Write the manual pages, for packagers
    Manuals {
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    let outcome = match Verb::parse() {
        Verb::Setup(setup) => setup.run(),
        Verb::Login(chosen) => chosen.settings().and_then(|it| session(&it).log_in()),
        Verb::Logout(chosen) => chosen.settings().and_then(|it| session(&it).log_out()),
        Verb::Token(settings) => credential::print(&settings),
        Verb::Manuals { dir } => write_manuals(&dir),
    };
    nsscache_sso_login::end("kubectl-nsscache", outcome)
}

fn write_manuals(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    Ok(clap_mangen::generate_to(Verb::command(), folder)?)
}
