//! The one ticket that is held for each user. No call here waits for the KDC or for Slurm.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use nsscache_krb_wire::Summary;

use super::vault::Vault;
use crate::kerberos::{Kerberos, Ticket};
use crate::log::audit;
use crate::time::now;

#[derive(Clone)]
pub struct Held {
    pub ticket: Ticket,
    /// When she last deposited, or was seen to have a job.
    pub needed_at: u64,
    /// Why the KDC last failed to renew or forward it.
    pub trouble: Option<String>,
    /// No renewal is tried before this.
    pub resting_until: u64,
}

impl Held {
    fn new(ticket: Ticket) -> Self {
        Self { ticket, needed_at: now(), trouble: None, resting_until: 0 }
    }

    pub fn summary(&self) -> Summary {
        let Ticket { client, expires, limit, is_renewable, .. } = self.ticket.clone();
        let trouble = self.trouble.clone();
        Summary { principal: client.to_string(), expires, limit, is_renewable, trouble }
    }

    /// A job that submits another deposits its own short ticket, which must not win.
    fn yields_to(&self, new: &Ticket) -> bool {
        let old = &self.ticket;
        let is_roomier = new.limit == old.limit && new.life() > 2 * old.life();
        new.limit > old.limit
            || is_roomier
            || old.expires <= now()
            || (self.trouble.is_some() && new.is_renewable)
    }
}

pub struct Holdings {
    vault: Vault,
    by_uid: Mutex<BTreeMap<u32, Held>>,
}

impl Holdings {
    pub fn load(kerberos: &Kerberos, vault: Vault) -> Result<Self> {
        let mut by_uid = BTreeMap::new();
        for uid in vault.uids()? {
            match vault.read(kerberos, uid) {
                Ok(ticket) => drop(by_uid.insert(uid, Held::new(ticket))),
                // It stays, since the keytab may be put right.
                Err(error) => audit(&format!("trouble: {error:#}")),
            }
        }
        Ok(Self { vault, by_uid: Mutex::new(by_uid) })
    }

    pub fn of(&self, uid: u32) -> Option<Held> {
        self.lock().get(&uid).cloned()
    }

    pub fn those(&self, is_wanted: impl Fn(&Held) -> bool) -> Vec<(u32, Held)> {
        let all = self.lock();
        all.iter().filter(|(_, it)| is_wanted(it)).map(|(&uid, it)| (uid, it.clone())).collect()
    }

    /// Gives what is held afterwards, and whether that is the new ticket.
    pub fn offer(&self, kerberos: &Kerberos, uid: u32, ticket: Ticket) -> Result<(Summary, bool)> {
        let mut all = self.lock();
        if let Some(held) = all.get_mut(&uid).filter(|held| !held.yields_to(&ticket)) {
            held.needed_at = now();
            return Ok((held.summary(), false));
        }
        self.vault.write(kerberos, uid, &ticket)?;
        all.insert(uid, Held::new(ticket));
        Ok((all[&uid].summary(), true))
    }

    /// Does nothing if `old` has been replaced or destroyed meanwhile.
    pub fn update<T>(
        &self,
        uid: u32,
        old: &Ticket,
        change: impl FnOnce(&mut Held) -> T,
    ) -> Option<T> {
        self.lock().get_mut(&uid).filter(|held| held.ticket == *old).map(change)
    }

    /// On a full disk the renewal still counts until the keeper stops.
    pub fn renew(&self, kerberos: &Kerberos, uid: u32, old: &Ticket, new: Ticket) -> Result<()> {
        let renew = |held: &mut Held| {
            (held.ticket, held.trouble) = (new, None);
            self.vault.write(kerberos, uid, &held.ticket)
        };
        self.update(uid, old, renew).unwrap_or(Ok(()))
    }

    /// Says whether there was one that `is_doomed`.
    pub fn destroy(&self, uid: u32, is_doomed: impl FnOnce(&Held) -> bool) -> Result<bool> {
        let mut all = self.lock();
        if !all.get(&uid).is_none_or(is_doomed) {
            return Ok(false);
        }
        // There may be a file even if none is held, which could not be read at the start.
        let was_held = all.remove(&uid).is_some();
        self.vault.remove(uid).map(|()| was_held)
    }

    fn lock(&self) -> MutexGuard<'_, BTreeMap<u32, Held>> {
        self.by_uid.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
