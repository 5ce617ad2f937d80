//! What the keeper's threads share.

use anyhow::Result;

use super::cluster::Cluster;
use super::ticket_files::TicketFiles;
use super::tickets::{StoredTicket, Tickets};
use super::users;
use crate::config::Config;
use nsscache_kerberos::{Kerberos, Principal};

pub struct Keeper {
    pub config: Config,
    pub principal: Principal,
    pub tickets: Tickets,
    pub cluster: Cluster,
}

impl Keeper {
    pub fn load(config: Config) -> Result<Self> {
        let kerberos = Kerberos::new()?;
        Ok(Self {
            principal: config.keeper_principal(&kerberos)?,
            tickets: Tickets::load(&kerberos, TicketFiles::open(&kerberos, &config)?)?,
            cluster: Cluster::new(config.node_domains()),
            config,
        })
    }

    /// Destroys the ticket of this uid unless its principal is still that enabled user.
    pub fn revoke_if_disabled(&self, kerberos: &Kerberos, uid: u32) -> Result<()> {
        let Some(StoredTicket { ticket, .. }) = self.tickets.get(uid) else { return Ok(()) };
        let why = match users::enabled(kerberos, &ticket.client) {
            Ok(user) if user.uid == uid => return Ok(()),
            Ok(_) => format!("{} has another uid now", ticket.client),
            Err(error) => error.downcast::<users::Refused>()?.to_string(),
        };
        self.tickets.destroy_and_log(uid, &why, |stored| stored.ticket.client == ticket.client);
        Ok(())
    }
}
