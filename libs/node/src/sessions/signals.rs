//! Reaching the processes that no scan can name, since they keep forking.

use std::collections::BTreeSet;
use std::ops::Range;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::{Signal::SIGKILL, kill};
use nix::unistd::Pid;
use rustix::process::{Signal, Uid};
use rustix::thread::{
    CapabilitySet, CapabilitySets, capabilities, set_capabilities, set_thread_res_uid,
};

use super::process::{Proc, Process, watch_births};
use crate::revoked::is_reserved;

/// Such a process has thousands of successors in this time.
pub const CHASE: Duration = Duration::from_millis(50);

/// systemd's range for no user, which even a user namespace of 16 bits has.
const SPARE_UIDS: Range<u32> = 65_520..65_534;

/// Kills all that has this uid in one step of the kernel's, which no fork outruns. It can spare nothing.
///
/// A thread takes her uid for that. Its real and saved uid are one that is not `in_use`: as root's they
/// would reach root's processes too, and as hers she could signal us.
pub fn kill_all(uid: u32, in_use: &BTreeSet<u32>) -> Result<()> {
    ensure!(!is_reserved(uid), "uid {uid} is no user's");
    let spare = SPARE_UIDS
        .rev()
        .find(|it| !in_use.contains(it) && *it != uid)
        .context("no uid is spare")?;
    let as_her = move || {
        let (spare, none) = (Uid::from_raw(spare), CapabilitySet::empty());
        set_thread_res_uid(spare, Uid::from_raw(uid), spare).context("taking her uid")?;
        set_capabilities(
            None,
            CapabilitySets { effective: none, permitted: none, inheritable: none },
        )?;
        ensure!(capabilities(None)?.effective.is_empty(), "the thread has kept a capability");
        // It fails if there is no process at all.
        let _ = kill(Pid::from_raw(-1), SIGKILL);
        Ok(())
    };
    thread::Builder::new().spawn(as_her)?.join().map_err(|_| anyhow!("the thread has failed"))?
}

/// Kills each new process of hers before it can fork again, and gives them.
pub fn chase(proc: &Proc, is_hers: impl Fn(&Process) -> bool) -> Vec<Process> {
    let mut caught = Vec::new();
    watch_births(CHASE, |pid| {
        caught.extend(proc.read(pid).filter(|it| is_hers(it) && it.signal(Signal::KILL).is_ok()));
    });
    caught
}
