//! What the Slurm plugin runs. It reads our lines up to `done`; `spank/src/program.rs` lists them.

use std::fs;
use std::io::{self, Write};
use std::os::fd::{AsFd, RawFd};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl::set_dumpable;
use nix::sys::signal::SigSet;
use nix::unistd::{close, daemon, getuid};

use crate::config::Config;
use crate::job::step::{Job, Step};
use crate::log::{one_line, syslog};
use crate::user::{self, Submission};
use crate::{cgroup, job};

#[derive(clap::Subcommand)]
pub enum Hook {
    /// In sbatch, srun or salloc
    Submit(Submission),
    /// Before a step's output is opened. It then stays until its standard input is closed
    Step {
        #[command(flatten)]
        job: Job,
        /// The caller has made a PAG
        #[arg(long)]
        in_pag: bool,
    },
    /// When a job has ended
    End { job: u32 },
    /// When slurmd starts
    Sweep,
}

fn tell_plugin(word: &str, text: &str) {
    // The plugin may have stopped listening.
    let _ = writeln!(io::stdout(), "{word} {}", one_line(text));
}

pub fn run(hook: Hook, config: &Path) {
    let outcome = match hook {
        Hook::Submit(job) => Config::read(config).map(|config| submit(&config, job)),
        Hook::Step { job, in_pag } => Config::read(config).and_then(|it| run_step(it, job, in_pag)),
        Hook::End { job } => job::end(job),
        Hook::Sweep => Config::read(config).and_then(|config| job::sweep(&config.ticket_dir)),
    };
    if let Err(error) = outcome {
        tell_plugin("say", &format!("{error:#}"));
    }
    tell_plugin("done", "");
}

/// Root is no user of the cache, and has to be able to test a cluster whose keeper is down.
fn is_required(config: &Config, uid: u32) -> bool {
    config.require_ticket && uid != 0
}

fn submit(config: &Config, job: Submission) {
    match user::submit(config, job) {
        Ok(warning) => warning.iter().for_each(|warning| tell_plugin("say", warning)),
        Err(error) if is_required(config, getuid().as_raw()) => {
            tell_plugin("refuse", &format!("jobs here need a ticket: {error:#}"));
        }
        Err(error) => {
            let later = "`nsscache-krb deposit` can add one later";
            tell_plugin("say", &format!("no ticket goes with this job: {error:#}; {later}"));
        }
    }
}

fn run_step(config: Config, job: Job, in_pag: bool) -> Result<()> {
    if config.afs && !in_pag {
        tell_plugin("pag", "");
        return Ok(());
    }
    let (id, is_required) = (job.id, is_required(&config, job.uid));
    let report_failure = |what: &str, error: &anyhow::Error| {
        syslog(&format!("job {id}: {what}: {error:#}"));
        tell_plugin(if is_required { "refuse" } else { "say" }, &format!("{what}: {error:#}"));
    };
    let may_stay = cgroup::leave_step();
    let (mut step, is_fresh) = match detach().and_then(|()| Step::join(config, job)) {
        Ok(joined) => joined,
        Err(error) => {
            report_failure("no Kerberos ticket", &error);
            return Ok(());
        }
    };
    tell_plugin("cache", &step.cache_name().to_string_lossy());
    match (!is_fresh).then(|| step.fetch()) {
        // Where no ticket is required, the user has been told at submission.
        Some(Ok(false)) if is_required => {
            report_failure("no Kerberos ticket", &anyhow!("the keeper holds none of yours"));
        }
        Some(Err(error)) if !step.has_ticket() => report_failure("no Kerberos ticket yet", &error),
        _ => {}
    }
    if let Err(error) = step.refresh_tokens() {
        report_failure("no AFS tokens yet", &error);
    }
    // A node that is drained would cost more than this job's ticket.
    may_stay.context("the job's ticket will not be renewed, since we cannot leave its cgroup")?;
    tell_plugin("done", "");
    refresh_until_step_ends(step, id);
    Ok(())
}

fn refresh_until_step_ends(mut step: Step, id: u32) {
    loop {
        let (idle_time, outcome) = match step.idle_time() {
            Ok(None) => return,
            Ok(Some(idle_time)) => (idle_time, Ok(())),
            Err(error) => (Duration::from_secs(10), Err(error)),
        };
        if has_step_ended_within(idle_time) {
            return;
        }
        let fetched =
            outcome.and(step.claim()).and_then(|is_ours| is_ours.then(|| step.fetch()).transpose());
        for error in [fetched.err(), step.refresh_tokens().err()].into_iter().flatten() {
            syslog(&format!("job {id}: {error:#}"));
        }
    }
}

/// Slurm signals and waits for slurmstepd's descendants as if they were the job's.
fn detach() -> Result<()> {
    // slurmstepd leaves descriptors open that neither we nor the user's `aklog` may hold.
    let entries = fs::read_dir("/proc/self/fd")?.flatten();
    let open: Vec<RawFd> = entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).collect();
    open.into_iter().filter(|&fd| fd > 2).for_each(|fd| _ = close(fd));
    daemon(false, true)?;
    SigSet::all().thread_block()?;
    Ok(set_dumpable(false)?)
}

/// The plugin never writes, so anything on our standard input is its end.
fn has_step_ended_within(time: Duration) -> bool {
    let (input, timeout) = (io::stdin(), time.try_into().unwrap_or(PollTimeout::MAX));
    poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], timeout).is_ok_and(|ready| ready > 0)
}
