//! Keeping a job's ticket, and one step's AFS tokens, fresh while that step runs on this node.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nsscache_common::clock::now;
use nsscache_krb_wire::{Reply, Request};
use nsscache_node::system::timeout::output_within;

use super::file;
use super::state::{JobState, LockedState};
use crate::client::{unexpected_reply, with_client};
use crate::config::Config;
use nsscache_kerberos::Ticket;

/// A claim lasts longer than asking the keeper can take.
const CLAIM_SECONDS: u64 = 6;

/// Another step may bring a ticket early, and this one then needs tokens from it.
const LONGEST_SLEEP_SECONDS: u64 = 30;

const AKLOG_TIMEOUT: Duration = Duration::from_secs(4);

/// The rest of slurmd's environment is not for the user to see.
const AKLOG_ENV: [&str; 5] = ["PATH", "KRB5_CONFIG", "AFSCONF", "LD_LIBRARY_PATH", "LD_PRELOAD"];

#[derive(clap::Args)]
pub struct Job {
    #[arg(long = "job")]
    pub id: u32,
    #[arg(long)]
    pub uid: u32,
    #[arg(long)]
    gid: u32,
    /// Slurm's name for this machine, which only helps to choose among its own keys
    #[arg(long)]
    node: Option<String>,
}

pub struct Step {
    config: Config,
    job: Job,
    pub file: PathBuf,
    _step_lock: File,
    /// The serial number of the ticket from which this step's tokens were made.
    token_serial: u64,
    aklog_retry_at: u64,
}

impl Step {
    /// Gives the job a file of tickets, if only an empty one that reserves the name. Also says
    /// whether the job has a ticket that needs no refreshing.
    pub fn join(config: Config, job: Job) -> Result<(Self, bool)> {
        let mut locked = LockedState::create(job.id)?;
        let mut state = match locked.read().filter(|state| state.uid == job.uid) {
            Some(state) => state,
            None => {
                let file = file::new_name(&config.ticket_dir, job.uid, job.id)?;
                JobState { uid: job.uid, file, ..JobState::default() }
            }
        };
        if !file::is_filled(&state.file, job.uid) {
            state.expires = 0;
            locked.write(&state)?;
            file::replace(&state.file, b"", job.uid, job.gid)?;
        }
        let is_fresh = now() < state.expires.min(state.due);
        let (file, _step_lock) = (state.file, locked.register_step()?);
        let step = Self { config, job, file, _step_lock, token_serial: 0, aklog_retry_at: 0 };
        Ok((step, is_fresh))
    }

    pub fn has_ticket(&self) -> bool {
        self.update(|state| Ok(state.expires > now())).is_ok_and(|has| has == Some(true))
    }

    /// If a new ticket is due and no other step is asking for it, this one has to.
    pub fn claim(&self) -> Result<bool> {
        let claimed = self.update(|state| {
            let is_due = now() >= state.due.max(state.claimed_until);
            if is_due {
                state.claimed_until = now() + CLAIM_SECONDS;
            }
            Ok(is_due)
        });
        Ok(claimed? == Some(true))
    }

    /// How long there is nothing to do, or `None` once the job has ended.
    pub fn idle_time(&self) -> Result<Option<Duration>> {
        self.update(|state| {
            let seconds = state.due.saturating_sub(now()).min(LONGEST_SLEEP_SECONDS);
            Ok(Duration::from_secs(seconds).max(Duration::from_millis(250)))
        })
    }

    /// Says whether the keeper has a ticket. No lock is held meanwhile, so a silent keeper delays
    /// neither other steps nor the epilog.
    pub fn fetch(&self) -> Result<bool> {
        let request = Request::Fetch { job: self.job.id, uid: self.job.uid };
        let node = self.job.node.clone();
        let answer = with_client(&self.config, move |client| {
            let reply = client.ask(&client.node(node.as_deref())?.0, &request)?;
            if reply == Reply::NoTicket {
                return Ok(None);
            }
            let Reply::Ticket(bytes) = reply else { return Err(unexpected_reply(&reply)) };
            let ticket = Ticket::from_bytes(&client.kerberos, bytes.0)?;
            Ok(Some((file::content_for(&client.kerberos, &ticket)?, ticket.expires)))
        });
        let has_ticket = self.update(|state| {
            let outcome = answer.and_then(|answer| self.store_answer(state, answer));
            self.schedule_next_fetch(state, &outcome);
            outcome
        });
        Ok(has_ticket? == Some(true))
    }

    fn store_answer(&self, state: &mut JobState, answer: Option<(Vec<u8>, u64)>) -> Result<bool> {
        let Job { uid, gid, .. } = self.job;
        if let Some((content, expires)) = &answer {
            file::replace(&state.file, content, uid, gid)?;
            (state.expires, state.serial) = (*expires, state.serial + 1);
        } else if state.expires != 0 {
            // A file that has had no ticket of ours is left alone: it may hold the job's `kinit`.
            file::replace(&state.file, b"", uid, gid)?;
            state.expires = 0;
        }
        Ok(answer.is_some())
    }

    fn schedule_next_fetch(&self, state: &mut JobState, outcome: &Result<bool>) {
        let doubling = 1 << state.failures.min(5);
        let backoff = match outcome {
            Ok(true) => None,
            // The user may yet run `deposit`.
            Ok(false) => Some(30 * doubling),
            Err(_) => Some(doubling),
        };
        let half_life = state.expires.checked_sub(now()).map(|left| left / 2);
        let wait = half_life.into_iter().chain(backoff).fold(self.config.check_interval, u64::min);
        state.failures = backoff.map_or(0, |_| state.failures.saturating_add(1));
        (state.due, state.claimed_until) = (now() + wait.max(1), 0);
    }

    /// Runs `aklog` as the user, in this process's PAG, if the job has a new ticket.
    pub fn refresh_tokens(&mut self) -> Result<()> {
        if !self.config.afs || now() < self.aklog_retry_at {
            return Ok(());
        }
        let serial = self.update(|state| Ok((state.expires > now()).then_some(state.serial)))?;
        let Some(serial) = serial.flatten().filter(|&it| it != self.token_serial) else {
            return Ok(());
        };
        self.aklog_retry_at = now() + self.config.check_interval.min(LONGEST_SLEEP_SECONDS);
        let mut aklog = Command::new(self.config.aklog()?);
        let variables = AKLOG_ENV.iter().filter_map(|name| Some((name, env::var_os(name)?)));
        aklog.env_clear().envs(variables);
        aklog.env("KRB5CCNAME", self.cache_name()).uid(self.job.uid).gid(self.job.gid);
        output_within(AKLOG_TIMEOUT, &mut aklog)?;
        (self.token_serial, self.aklog_retry_at) = (serial, 0);
        Ok(())
    }

    pub fn cache_name(&self) -> OsString {
        ["FILE:".as_ref(), self.file.as_os_str()].into_iter().collect()
    }

    /// Returns `None` once the job has ended. The state is written even if `change` fails.
    fn update<T>(&self, change: impl FnOnce(&mut JobState) -> Result<T>) -> Result<Option<T>> {
        let Some(mut locked) = LockedState::open(self.job.id)? else { return Ok(None) };
        // After a requeue the state belongs to another run of the job.
        let Some(mut state) = locked.read().filter(|it| it.file == self.file) else {
            return Ok(None);
        };
        let outcome = change(&mut state);
        locked.write(&state).and(outcome).map(Some)
    }
}
