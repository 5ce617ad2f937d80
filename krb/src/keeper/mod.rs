//! The daemon beside slurmctld that holds each user's renewable ticket.

mod cluster;
mod listener;
mod maintenance;
mod requests;
mod state;
mod ticket_files;
mod tickets;
mod users;

use std::{panic, process, thread};

use anyhow::Result;
use nix::sys::prctl::set_dumpable;

use crate::config::Config;
use crate::log::audit;
use state::Keeper;

/// Returns only if it cannot start. Every change is on disk at once, so any signal may end it.
pub fn run(config: Config) -> Result<()> {
    // A core file would hold every ticket.
    set_dumpable(false)?;
    // A keeper that went on without its checks would keep the tickets of those who have left.
    panic::set_hook(Box::new(|fault| {
        audit(&format!("trouble: {fault}"));
        process::abort();
    }));
    let keeper = Keeper::load(config)?;
    let socket = listener::bind(&keeper.config)?;
    audit(&format!("listening on {} as {}", socket.local_addr()?, keeper.principal));
    // Each task has its own thread, so that a silent KDC or slurmctld delays no revocation.
    thread::scope(|scope| {
        scope.spawn(|| maintenance::check_users_forever(&keeper));
        scope.spawn(|| maintenance::check_jobs_forever(&keeper));
        scope.spawn(|| maintenance::renew_forever(&keeper));
        listener::serve(&keeper, &socket)
    })
}
