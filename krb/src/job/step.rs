//! Keeping a job's ticket, and one step's AFS tokens, fresh while that step runs on this node.

use std::env;
use std::ffi::OsString;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nsscache_krb_wire::{Reply, Request};

use super::file;
use super::record::{Locked, Record};
use crate::client::{briefly, unwelcome};
use crate::config::Config;
use crate::kerberos::Ticket;
use crate::time::{now, output_within};

/// Longer than asking the keeper can take.
const CLAIM_SECONDS: u64 = 6;

/// Another step may bring a ticket early, and this one then needs tokens from it.
const LONGEST_SLEEP_SECONDS: u64 = 30;

const AKLOG_LIMIT: Duration = Duration::from_secs(4);

/// The rest of slurmd's environment is not for the user to see.
const FOR_AKLOG: [&str; 5] = ["PATH", "KRB5_CONFIG", "AFSCONF", "LD_LIBRARY_PATH", "LD_PRELOAD"];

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
    _enrolment: File,
    /// That of the ticket from which this step's tokens are.
    token_serial: u64,
    aklog_rests_until: u64,
}

impl Step {
    /// From now on the job has a file, if only an empty one that holds the name for later. Also
    /// says whether it has a ticket that needs no refreshing.
    pub fn join(config: Config, job: Job) -> Result<(Self, bool)> {
        let mut locked = Locked::create(job.id)?;
        let mut record = match locked.read().filter(|record| record.uid == job.uid) {
            Some(record) => record,
            None => Record {
                uid: job.uid,
                file: file::new_name(&config.ticket_dir, job.uid, job.id)?,
                expires: 0,
                serial: 0,
                due: 0,
                claimed_until: 0,
                failures: 0,
            },
        };
        let is_filled = file::is_filled(&record.file, job.uid);
        if !is_filled {
            record.expires = 0;
            locked.write(&record)?;
            file::place(&record.file, b"", job.uid, job.gid)?;
        }
        let is_fresh = now() < record.expires.min(record.due);
        let (file, _enrolment) = (record.file, locked.enrol_step()?);
        Ok((
            Self { config, job, file, _enrolment, token_serial: 0, aklog_rests_until: 0 },
            is_fresh,
        ))
    }

    pub fn has_ticket(&self) -> bool {
        self.change(|record| Ok(record.expires > now())).is_ok_and(|has| has == Some(true))
    }

    /// If a new ticket is due and no other step is asking for it, this one has to.
    pub fn claim(&self) -> Result<bool> {
        let claimed = self.change(|record| {
            let is_due = now() >= record.due.max(record.claimed_until);
            if is_due {
                record.claimed_until = now() + CLAIM_SECONDS;
            }
            Ok(is_due)
        });
        Ok(claimed? == Some(true))
    }

    /// How long there is nothing to do, or `None` once the job has ended.
    pub fn leisure(&self) -> Result<Option<Duration>> {
        self.change(|record| {
            let seconds = record.due.saturating_sub(now()).min(LONGEST_SLEEP_SECONDS);
            Ok(Duration::from_secs(seconds).max(Duration::from_millis(250)))
        })
    }

    /// Says whether the keeper has a ticket. No lock is held meanwhile, so a silent keeper delays
    /// neither other steps nor the epilog.
    pub fn fetch(&self) -> Result<bool> {
        let request = Request::Fetch { job: self.job.id, uid: self.job.uid };
        let node = self.job.node.clone();
        let answer = briefly(&self.config, move |client| {
            let reply = client.ask(&client.node(node.as_deref())?.0, &request)?;
            if reply == Reply::NoTicket {
                return Ok(None);
            }
            let Reply::Ticket(bytes) = reply else { return Err(unwelcome(&reply)) };
            let ticket = Ticket::from_bytes(&client.kerberos, bytes.0)?;
            Ok(Some((file::content_for(&client.kerberos, &ticket)?, ticket.expires)))
        });
        let settled = self.change(|record| {
            let outcome = answer.and_then(|answer| self.take(record, answer));
            self.schedule(record, &outcome);
            outcome
        });
        Ok(settled? == Some(true))
    }

    fn take(&self, record: &mut Record, answer: Option<(Vec<u8>, u64)>) -> Result<bool> {
        let Job { uid, gid, .. } = self.job;
        if let Some((content, expires)) = &answer {
            file::place(&record.file, content, uid, gid)?;
            (record.expires, record.serial) = (*expires, record.serial + 1);
        } else if record.expires != 0 {
            // Only then, since a file that has had none of ours may hold the job's own `kinit`.
            file::place(&record.file, b"", uid, gid)?;
            record.expires = 0;
        }
        Ok(answer.is_some())
    }

    fn schedule(&self, record: &mut Record, outcome: &Result<bool>) {
        let doubling = 1 << record.failures.min(5);
        let backoff = match outcome {
            Ok(true) => None,
            // She may yet run `deposit`.
            Ok(false) => Some(30 * doubling),
            Err(_) => Some(doubling),
        };
        let half_life = record.expires.checked_sub(now()).map(|left| left / 2);
        let wait = half_life.into_iter().chain(backoff).fold(self.config.check_interval, u64::min);
        record.failures = backoff.map_or(0, |_| record.failures.saturating_add(1));
        (record.due, record.claimed_until) = (now() + wait.max(1), 0);
    }

    /// Runs `aklog` as the user, in this process's PAG, if the file has a ticket that it has not seen.
    pub fn refresh_tokens(&mut self) -> Result<()> {
        if !self.config.afs || now() < self.aklog_rests_until {
            return Ok(());
        }
        let serial = self.change(|record| Ok((record.expires > now()).then_some(record.serial)))?;
        let Some(serial) = serial.flatten().filter(|&it| it != self.token_serial) else {
            return Ok(());
        };
        self.aklog_rests_until = now() + self.config.check_interval.min(LONGEST_SLEEP_SECONDS);
        let mut aklog = Command::new(self.config.aklog()?);
        aklog
            .env_clear()
            .envs(FOR_AKLOG.iter().filter_map(|name| Some((name, env::var_os(name)?))));
        aklog.env("KRB5CCNAME", self.cache_name()).uid(self.job.uid).gid(self.job.gid);
        output_within(AKLOG_LIMIT, &mut aklog)?;
        (self.token_serial, self.aklog_rests_until) = (serial, 0);
        Ok(())
    }

    pub fn cache_name(&self) -> OsString {
        ["FILE:".as_ref(), self.file.as_os_str()].into_iter().collect()
    }

    /// `None` once the job has ended. The record is written even if `change` fails.
    fn change<T>(&self, change: impl FnOnce(&mut Record) -> Result<T>) -> Result<Option<T>> {
        let Some(mut locked) = Locked::open(self.job.id)? else { return Ok(None) };
        // After a requeue it is another run's.
        let Some(mut record) = locked.read().filter(|it| it.file == self.file) else {
            return Ok(None);
        };
        let outcome = change(&mut record);
        locked.write(&record).and(outcome).map(Some)
    }
}
