//! What the keeper does unasked: renewing tickets, and destroying those that must go.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use nsscache_common::clock::now;

use super::state::Keeper;
use super::tickets::{StoredTicket, Tickets};
use super::users;
use crate::log::{audit, date};
use crate::slurm;
use nsscache_kerberos::{Kerberos, Ticket};

/// A check that has failed is repeated after this long at the latest.
const RETRY_SECONDS: u64 = 30;

pub fn check_users_forever(keeper: &Keeper) -> ! {
    repeat(keeper.config.check_interval, "checking the users", || {
        let kerberos = Kerberos::new()?;
        let all = keeper.tickets.matching(|_| true).into_iter();
        let outcomes = all.map(|(uid, _)| keeper.revoke_if_disabled(&kerberos, uid));
        outcomes.fold(users::check_maps(), Result::and)
    })
}

pub fn check_jobs_forever(Keeper { config, tickets, cluster, .. }: &Keeper) -> ! {
    // A job needs time to appear after its deposit, or to be requeued after its end.
    let grace = config.check_interval.clamp(10, 300);
    repeat(config.check_interval, "checking the jobs", || {
        let (asked_at, with_jobs) = (now(), slurm::uids_with_jobs()?);
        for (uid, stored) in tickets.matching(|_| true) {
            if with_jobs.contains(&uid) {
                tickets.update(uid, &stored.ticket, |it| it.needed_at = now());
            } else {
                tickets
                    .destroy_and_log(uid, "no job is left", |it| it.needed_at + grace <= asked_at);
            }
        }
        cluster.read_layout(slurm::LONG_TIMEOUT)
    })
}

/// Goes by each ticket's own times, since a ticket may be shorter than `check_interval`.
pub fn renew_forever(Keeper { config, tickets, .. }: &Keeper) -> ! {
    loop {
        for (uid, stored) in tickets.matching(StoredTicket::has_expired) {
            let why = format!("the ticket of {} has expired", stored.ticket.client);
            tickets.destroy_and_log(uid, &why, StoredTicket::has_expired);
        }
        let mut due = tickets.matching(|stored| stored.needs_renewal(config.renew_margin));
        due.sort_by_key(|(_, stored)| stored.ticket.expires);
        due.iter().for_each(|(uid, stored)| renew(tickets, *uid, &stored.ticket));
        sleep(Duration::from_millis(250));
    }
}

fn renew(tickets: &Tickets, uid: u32, ticket: &Ticket) {
    let pause = (ticket.expires.saturating_sub(now()) / 8).clamp(1, 60);
    tickets.update(uid, ticket, |stored| stored.retry_at = now() + pause);
    let renewal = Kerberos::new().and_then(|kerberos| {
        let renewed = ticket.renewed(&kerberos)?;
        let expires = renewed.expires;
        tickets.store_renewed(&kerberos, uid, ticket, renewed).map(|()| expires)
    });
    let outcome = match renewal {
        Ok(expires) => format!("valid until {}", date(expires)),
        Err(error) => {
            tickets.update(uid, ticket, |stored| stored.last_error = Some(format!("{error:#}")));
            format!("failed: {error:#}")
        }
    };
    audit(&format!("renewal: uid {uid}, {}: {outcome}", ticket.client));
}

fn repeat(interval: u64, task: &str, check: impl Fn() -> Result<()>) -> ! {
    loop {
        let outcome = check().inspect_err(|error| audit(&format!("trouble: {task}: {error:#}")));
        let seconds = if outcome.is_ok() { interval } else { interval.min(RETRY_SECONDS) };
        sleep(Duration::from_secs(seconds));
    }
}
