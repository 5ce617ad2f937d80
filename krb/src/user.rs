//! What a user asks of the keeper, by hand or by submitting a job.

use anyhow::{Context, Result, ensure};
use nix::unistd::getuid;
use nsscache_common::clock::now;
use nsscache_krb_wire::{Bytes, Reply, Request, Summary};

use crate::client::{unexpected_reply, with_client};
use crate::config::Config;
use crate::log::{date, one_line};
use crate::slurm::TimeLimit;

/// What `sbatch`, `srun` or `salloc` was told.
#[derive(clap::Args)]
pub struct Submission {
    #[arg(long)]
    time: Option<String>,
    /// In seconds since 1970
    #[arg(long)]
    begin: Option<u64>,
    #[arg(long)]
    partition: Option<String>,
}

fn send_ticket(config: &Config, uid: Option<u32>, partitions: Option<String>) -> Result<Reply> {
    with_client(config, move |client| {
        let (cache, mut ticket) = client.user()?;
        ensure!(ticket.is_forwardable, "your Kerberos ticket cannot be forwarded; run kinit -f");
        // A forwarded ticket lives as long as this one has left, and so does each of its renewals.
        if ticket.limit > ticket.expires && now() > ticket.starts + ticket.life() / 10 {
            ticket = ticket.renewed(&client.kerberos).unwrap_or(ticket);
        }
        let forwarded = ticket.forwarded(&client.kerberos).context("forwarding your ticket")?;
        client.ask(&cache, &Request::Deposit { ticket: Bytes(forwarded.bytes), uid, partitions })
    })
}

/// Deposits the user's ticket. Returns a warning if the job may outlast it.
pub fn submit(config: &Config, job: Submission) -> Result<Option<String>> {
    let reply = send_ticket(config, Some(getuid().as_raw()), job.partition)?;
    let Reply::Deposited { held, time_limit, .. } = reply else {
        return Err(unexpected_reply(&reply));
    };
    let begins = job.begin.unwrap_or_default().max(now());
    let asked = job.time.as_deref().and_then(TimeLimit::parse);
    let may_outlast = match asked.or(time_limit.map(TimeLimit::Seconds)) {
        Some(TimeLimit::Seconds(seconds)) => begins.saturating_add(seconds) > held.limit,
        Some(TimeLimit::Unlimited) => true,
        // Where partitions have no limit, a warning for every job would go unread.
        None => begins >= held.limit || !held.is_renewable,
    };
    Ok(may_outlast.then(|| {
        let fix = "before then, run `kinit -f -r 7d` and `nsscache-krb deposit`";
        format!("this job may outlast your ticket's renew limit, {}; {fix}", date(held.limit))
    }))
}

pub fn deposit(config: &Config) -> Result<String> {
    // Root may act with anyone's ticket that it has.
    let uid = Some(getuid().as_raw()).filter(|&uid| uid != 0);
    let reply = send_ticket(config, uid, None)?;
    let Reply::Deposited { held, is_new, .. } = reply else { return Err(unexpected_reply(&reply)) };
    let verdict = if is_new { "deposited" } else { "kept the earlier one, which lasts as long" };
    Ok(format!("{verdict}: {}", describe(&held)))
}

/// Returns the text to print, and whether the keeper has a ticket.
pub fn status(config: &Config) -> Result<(String, bool)> {
    let reply = with_client(config, |client| client.ask(&client.user()?.0, &Request::Status))?;
    let Reply::Status(held) = reply else { return Err(unexpected_reply(&reply)) };
    Ok(held.map_or(("no ticket is held".into(), false), |held| (describe(&held), true)))
}

pub fn forget(config: &Config) -> Result<String> {
    let reply = with_client(config, |client| client.ask(&client.user()?.0, &Request::Forget))?;
    let Reply::Forgotten(was_held) = reply else { return Err(unexpected_reply(&reply)) };
    Ok(if was_held { "forgotten" } else { "no ticket was held" }.into())
}

fn describe(held: &Summary) -> String {
    let renewal = if held.is_renewable {
        format!("renewable until {}", date(held.limit))
    } else {
        "not renewable".into()
    };
    let trouble = held.trouble.as_ref().map(|why| format!("; its last use failed: {why}"));
    let (name, expires) = (&held.principal, date(held.expires));
    one_line(&format!("{name}, valid until {expires}, {renewal}{}", trouble.unwrap_or_default()))
}
