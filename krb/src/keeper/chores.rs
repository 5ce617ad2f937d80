//! What the keeper does unasked: renewing tickets, and destroying those that must go.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::holdings::Held;
use super::{Keeper, No, users};
use crate::kerberos::Kerberos;
use crate::log::audit;
use crate::slurm;
use crate::time::{date, now};

impl Keeper {
    /// Destroys the ticket of this uid unless its principal is still that enabled user.
    pub(super) fn vet(&self, kerberos: &Kerberos, uid: u32) -> Result<()> {
        let Some(Held { ticket, .. }) = self.holdings.of(uid) else { return Ok(()) };
        let why = match users::enabled(kerberos, &ticket.client) {
            Ok(user) if user.uid == uid => return Ok(()),
            Ok(_) => format!("{} has another uid now", ticket.client),
            Err(No::Refused(why)) => why,
            Err(No::Unavailable(error)) => return Err(error),
        };
        self.destroy(uid, &why, |held| held.ticket.client == ticket.client);
        Ok(())
    }

    pub(super) fn keep_checking_users(&self) -> ! {
        self.at_every_check("checking the users", || {
            let kerberos = Kerberos::new()?;
            let uids = self.holdings.those(|_| true).into_iter();
            uids.map(|(uid, _)| self.vet(&kerberos, uid)).fold(users::check_maps(), Result::and)
        })
    }

    pub(super) fn keep_checking_jobs(&self) -> ! {
        // Time for a job to appear after its deposit, or to be requeued after its end.
        let grace = self.config.check_interval.clamp(10, 300);
        self.at_every_check("checking the jobs", || {
            let (asked_at, busy) = (now(), slurm::busy_uids()?);
            for (uid, held) in self.holdings.those(|_| true) {
                if busy.contains(&uid) {
                    self.holdings.update(uid, &held.ticket, |held| held.needed_at = now());
                } else {
                    self.destroy(uid, "no job is left", |held| held.needed_at + grace <= asked_at);
                }
            }
            self.cluster.read_layout(slurm::LONG)
        })
    }

    /// By each ticket's own times, since one may be shorter than `check_interval`.
    pub(super) fn keep_renewing(&self) -> ! {
        let is_over = |held: &Held| held.ticket.expires <= now();
        let is_due = |Held { ticket, resting_until, .. }: &Held| {
            let margin = self.config.renew_margin.min(ticket.life().div_ceil(2));
            ticket.limit > ticket.expires
                && now() >= ticket.expires.saturating_sub(margin).max(*resting_until)
        };
        loop {
            for (uid, held) in self.holdings.those(is_over) {
                let why = format!("the ticket of {} has expired", held.ticket.client);
                self.destroy(uid, &why, is_over);
            }
            let mut due = self.holdings.those(is_due);
            due.sort_by_key(|(_, held)| held.ticket.expires);
            due.iter().for_each(|(uid, held)| self.renew(*uid, held));
            sleep(Duration::from_millis(250));
        }
    }

    fn renew(&self, uid: u32, Held { ticket, .. }: &Held) {
        let rest = (ticket.expires.saturating_sub(now()) / 8).clamp(1, 60);
        self.holdings.update(uid, ticket, |held| held.resting_until = now() + rest);
        let renewal = Kerberos::new().and_then(|kerberos| {
            let renewed = ticket.renewed(&kerberos)?;
            let expires = renewed.expires;
            self.holdings.renew(&kerberos, uid, ticket, renewed).map(|()| expires)
        });
        let outcome = match renewal {
            Ok(expires) => format!("valid until {}", date(expires)),
            Err(error) => {
                self.holdings.update(uid, ticket, |held| held.trouble = Some(format!("{error:#}")));
                format!("failed: {error:#}")
            }
        };
        audit(&format!("renewal: uid {uid}, {}: {outcome}", ticket.client));
    }

    fn destroy(&self, uid: u32, why: &str, is_doomed: impl FnOnce(&Held) -> bool) {
        match self.holdings.destroy(uid, is_doomed) {
            Ok(true) => audit(&format!("destruction: uid {uid}: {why}")),
            Ok(false) => {}
            Err(error) => {
                audit(&format!("destruction: uid {uid}: {why}; its file stays: {error:#}"))
            }
        }
    }

    fn at_every_check(&self, doing: &str, check: impl Fn() -> Result<()>) -> ! {
        loop {
            let outcome =
                check().inspect_err(|error| audit(&format!("trouble: {doing}: {error:#}")));
            let most = if outcome.is_ok() { u64::MAX } else { 30 };
            sleep(Duration::from_secs(self.config.check_interval.min(most)));
        }
    }
}
