//! `nsscache-kube`: the directory's users and groups, for `kubectl`.

mod admin;
mod serve;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use nsscache_sso_service::output;

/// Let the directory's users into Kubernetes, with the groups that the cache has for them now
#[derive(Parser)]
#[command(version, after_help = "Exit status: 0 when all is well, 1 for a problem, 2 for usage.")]
enum Verb {
    Webhook(serve::webhook::Args),
    Proxy(serve::proxy::Args),
    Bind(admin::bind::Args),
    Why(admin::why::Args),
    /// Write the manual pages, for packagers
    Manuals {
        dir: PathBuf,
    },
}

fn main() -> ExitCode {
    output::run("nsscache-kube", || match Verb::parse() {
        Verb::Webhook(args) => serve::webhook::run(args).map(|()| true),
        Verb::Proxy(args) => serve::proxy::run(args).map(|()| true),
        Verb::Bind(args) => admin::bind::run(&args),
        Verb::Why(args) => admin::why::run(&args),
        Verb::Manuals { dir } => write_manuals(&dir).map(|()| true),
    })
}

fn write_manuals(folder: &Path) -> Result<()> {
    fs::create_dir_all(folder)?;
    Ok(clap_mangen::generate_to(Verb::command(), folder)?)
}
