//! The one ticket that is stored for each user. No call here waits for the KDC or for Slurm.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use nsscache_common::clock::now;
use nsscache_krb_wire::Summary;

use super::ticket_files::TicketFiles;
use crate::log::audit;
use nsscache_kerberos::{Kerberos, Ticket};

#[derive(Clone)]
pub struct StoredTicket {
    pub ticket: Ticket,
    /// When the user last deposited a ticket, or was seen to have a job.
    pub needed_at: u64,
    /// Why the KDC last failed to renew or forward it.
    pub last_error: Option<String>,
    /// No renewal is tried before this.
    pub retry_at: u64,
}

impl StoredTicket {
    fn new(ticket: Ticket) -> Self {
        Self { ticket, needed_at: now(), last_error: None, retry_at: 0 }
    }

    pub fn summary(&self) -> Summary {
        let Ticket { client, expires, limit, is_renewable, .. } = self.ticket.clone();
        let trouble = self.last_error.clone();
        Summary { principal: client.to_string(), expires, limit, is_renewable, trouble }
    }

    pub fn has_expired(&self) -> bool {
        self.ticket.expires <= now()
    }

    pub fn needs_renewal(&self, margin: u64) -> bool {
        let Ticket { limit, expires, .. } = self.ticket;
        let margin = margin.min(self.ticket.life().div_ceil(2));
        limit > expires && now() >= expires.saturating_sub(margin).max(self.retry_at)
    }

    /// A job that submits another deposits its own short ticket, which must not win.
    fn is_worse_than(&self, new: &Ticket) -> bool {
        let old = &self.ticket;
        let lives_much_longer = new.limit == old.limit && new.life() > 2 * old.life();
        new.limit > old.limit
            || lives_much_longer
            || self.has_expired()
            || (self.last_error.is_some() && new.is_renewable)
    }
}

pub struct Tickets {
    files: TicketFiles,
    by_uid: Mutex<BTreeMap<u32, StoredTicket>>,
}

impl Tickets {
    pub fn load(kerberos: &Kerberos, files: TicketFiles) -> Result<Self> {
        let mut by_uid = BTreeMap::new();
        for uid in files.uids()? {
            match files.read(kerberos, uid) {
                Ok(ticket) => drop(by_uid.insert(uid, StoredTicket::new(ticket))),
                // The file stays, since the keytab may be put right.
                Err(error) => audit(&format!("trouble: {error:#}")),
            }
        }
        Ok(Self { files, by_uid: Mutex::new(by_uid) })
    }

    pub fn get(&self, uid: u32) -> Option<StoredTicket> {
        self.lock().get(&uid).cloned()
    }

    pub fn matching(&self, is_wanted: impl Fn(&StoredTicket) -> bool) -> Vec<(u32, StoredTicket)> {
        let all = self.lock();
        all.iter().filter(|(_, it)| is_wanted(it)).map(|(&uid, it)| (uid, it.clone())).collect()
    }

    /// Keeps the better of this ticket and the stored one. Returns that, and whether it is new.
    pub fn offer(&self, kerberos: &Kerberos, uid: u32, ticket: Ticket) -> Result<(Summary, bool)> {
        let mut all = self.lock();
        if let Some(stored) = all.get_mut(&uid).filter(|stored| !stored.is_worse_than(&ticket)) {
            stored.needed_at = now();
            return Ok((stored.summary(), false));
        }
        self.files.write(kerberos, uid, &ticket)?;
        all.insert(uid, StoredTicket::new(ticket));
        Ok((all[&uid].summary(), true))
    }

    /// Does nothing if `old` has been replaced or destroyed meanwhile.
    pub fn update<T>(
        &self,
        uid: u32,
        old: &Ticket,
        change: impl FnOnce(&mut StoredTicket) -> T,
    ) -> Option<T> {
        self.lock().get_mut(&uid).filter(|stored| stored.ticket == *old).map(change)
    }

    /// On a full disk the renewal still counts until the keeper stops.
    pub fn store_renewed(
        &self,
        kerberos: &Kerberos,
        uid: u32,
        old: &Ticket,
        new: Ticket,
    ) -> Result<()> {
        let renew = |stored: &mut StoredTicket| {
            (stored.ticket, stored.last_error) = (new, None);
            self.files.write(kerberos, uid, &stored.ticket)
        };
        self.update(uid, old, renew).unwrap_or(Ok(()))
    }

    /// Destroys the ticket if it meets the condition, and says whether one was destroyed.
    pub fn destroy(&self, uid: u32, condition: impl FnOnce(&StoredTicket) -> bool) -> Result<bool> {
        let mut all = self.lock();
        if !all.get(&uid).is_none_or(condition) {
            return Ok(false);
        }
        // There may be a file even if no ticket is stored, if it could not be read at the start.
        let was_stored = all.remove(&uid).is_some();
        self.files.remove(uid).map(|()| was_stored)
    }

    pub fn destroy_and_log(&self, uid: u32, why: &str, condition: impl Fn(&StoredTicket) -> bool) {
        let line = format!("destruction: uid {uid}: {why}");
        match self.destroy(uid, condition) {
            Ok(true) => audit(&line),
            Ok(false) => {}
            Err(error) => audit(&format!("{line}; its file stays: {error:#}")),
        }
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, StoredTicket>> {
        self.by_uid.lock().unwrap()
    }
}
