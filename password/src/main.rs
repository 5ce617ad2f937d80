//! `nsscache-password`: for `pam_exec`, it checks a directory user's password.

mod ask;
mod check;
mod request;
mod serve;

use std::process::ExitCode;

use clap::Parser;

/// Check the password of $PAM_USER with the directory
///
/// The password is on standard input. `nsscachectl enable --passwords` makes PAM run this. It exits 0 if the
/// password is right, and tells syslog why if not.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// Answer one request on the socket that is standard input, as nsscache-password.socket does
    #[arg(long)]
    serve: bool,
}

fn main() -> ExitCode {
    let Args { serve } = Args::parse();
    // No core dump, and no debugger of the user's, gets the password.
    let _ = nix::sys::prctl::set_dumpable(false);
    match if serve { serve::run() } else { ask::run() } {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("nsscache-password: {error:#}");
            ExitCode::FAILURE
        }
    }
}
