//! The daemon beside slurmctld that holds each user's renewable ticket.

mod chores;
mod cluster;
mod holdings;
mod port;
mod requests;
mod users;
mod vault;

use std::{panic, process, thread};

use anyhow::Result;
use nix::sys::prctl::set_dumpable;

use crate::config::Config;
use crate::kerberos::{Kerberos, Principal};
use crate::log::audit;
use cluster::Cluster;
use holdings::Holdings;
use vault::Vault;

struct Keeper {
    config: Config,
    principal: Principal,
    holdings: Holdings,
    cluster: Cluster,
}

/// Why a request is not met.
enum No {
    Refused(String),
    /// Nothing is known, and the caller should ask again.
    Unavailable(anyhow::Error),
}

impl From<anyhow::Error> for No {
    fn from(error: anyhow::Error) -> Self {
        Self::Unavailable(error)
    }
}

fn refuse<T>(why: impl Into<String>) -> Result<T, No> {
    Err(No::Refused(why.into()))
}

/// Returns only if it cannot start. Every change is on disk at once, so any signal may end it.
pub fn run(config: Config) -> Result<()> {
    // A core file would hold every ticket.
    set_dumpable(false)?;
    // A keeper that went on without its checks would keep the tickets of those who have left.
    panic::set_hook(Box::new(|fault| {
        audit(&format!("trouble: {fault}"));
        process::abort();
    }));
    let kerberos = Kerberos::new()?;
    let keeper = Keeper {
        principal: config.keeper_principal(&kerberos)?,
        holdings: Holdings::load(&kerberos, Vault::open(&kerberos, &config)?)?,
        cluster: Cluster::new(config.node_domains()),
        config,
    };
    let listener = port::listen(&keeper.config)?;
    audit(&format!("listening on {} as {}", listener.local_addr()?, keeper.principal));
    // Each in its own thread, so that a silent KDC or slurmctld delays no revocation.
    thread::scope(|scope| {
        scope.spawn(|| keeper.keep_checking_users());
        scope.spawn(|| keeper.keep_checking_jobs());
        scope.spawn(|| keeper.keep_renewing());
        keeper.serve(&listener)
    })
}
