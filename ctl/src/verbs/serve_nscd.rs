use std::env;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nsscache_common::Stamp;
use nsscache_node::nscd_server::Server;
use nsscache_node::system::{name_service, nsswitch};

use crate::service::{self, Pause, Shutdown};

const CHECK_PERIOD: Duration = Duration::from_secs(1);

/// Answer nscd's protocol for musl, static and Nix programs, from this machine's own name services
///
/// It keeps no answer. At /var/run/nscd/socket it would serve, and slow, this machine's other programs too.
/// Runs until SIGTERM or SIGINT.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  nsscachectl serve-nscd --socket /run/nsscache-nscd/socket")]
pub struct Args {
    /// Where to listen
    #[arg(long, value_name = "PATH")]
    socket: PathBuf,
}

pub fn run(args: &Args) -> Result<bool> {
    let stamp = || Stamp::of_path(Path::new(nsswitch::PATH));
    let (program, settings) = (env::current_exe()?, stamp());
    // SAFETY: there is no other thread yet.
    #[allow(unsafe_code)]
    unsafe { name_service::bypass_nscd() }?;
    Shutdown::on_signal()?;
    let mut server = Server::listen(&args.socket)?;
    let mut checked = Instant::now();
    service::run(|| {
        if checked.elapsed() >= CHECK_PERIOD {
            checked = Instant::now();
            if stamp() != settings {
                // Only a new process can take up another order of services.
                let error = Command::new(&program).args(env::args_os().skip(1)).exec();
                return Err(error).context("starting anew");
            }
        }
        server.serve_round().map(|()| Pause::Exactly(Duration::ZERO))
    })
}
