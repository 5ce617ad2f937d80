//! Answering a caller whom Kerberos has named.

use std::net::IpAddr;

use anyhow::Context;
use nsscache_common::Escaped;
use nsscache_krb_wire::{Bytes, Reply, Request};

use super::{Keeper, No, refuse, users};
use crate::kerberos::{Kerberos, Principal, Ticket};
use crate::log::audit;
use crate::slurm;
use crate::time::{date, now};

struct Call<'a> {
    keeper: &'a Keeper,
    kerberos: &'a Kerberos,
    caller: &'a Principal,
    /// The caller and her address, for the audit line.
    who: String,
}

impl Keeper {
    pub(super) fn answer(
        &self,
        kerberos: &Kerberos,
        caller: &Principal,
        address: IpAddr,
        request: Request,
    ) -> Reply {
        let call = Call { keeper: self, kerberos, caller, who: format!("{caller} at {address}") };
        let (what, outcome) = match request {
            Request::Deposit { ticket, uid, partitions } => {
                ("storing a ticket".into(), call.deposit(ticket, uid, partitions.as_deref()))
            }
            Request::Status => ("status".into(), call.status()),
            Request::Forget => ("forgetting".into(), call.forget()),
            Request::Fetch { job, uid } => (format!("job {job}"), call.fetch(job, uid)),
            Request::Ping => ("ping".into(), Ok(call.ping())),
        };
        outcome.unwrap_or_else(|no| {
            audit(&format!("refusal: {what} for {}: {}", call.who, no.why()));
            match no {
                No::Refused(why) => Reply::Refused(why),
                No::Unavailable(_) => Reply::Unavailable(no.why()),
            }
        })
    }
}

impl No {
    fn why(&self) -> String {
        match self {
            Self::Refused(why) => why.clone(),
            Self::Unavailable(error) => format!("{error:#}"),
        }
    }
}

impl Call<'_> {
    fn deposit(
        &self,
        bytes: Bytes,
        uid: Option<u32>,
        partitions: Option<&str>,
    ) -> Result<Reply, No> {
        let Self { keeper, kerberos, caller, who } = self;
        let user = users::enabled(kerberos, caller)?;
        if let Some(uid) = uid.filter(|&uid| uid != user.uid) {
            return refuse(format!(
                "the ticket is {}'s, and uid {uid} is not",
                Escaped(&user.name)
            ));
        }
        let ticket =
            Ticket::from_bytes(kerberos, bytes.0).or_else(|it| refuse(format!("{it:#}")))?;
        if ticket.client != **caller || !ticket.is_forwardable || ticket.expires <= now() {
            return refuse("the ticket is another's, has expired, or cannot be forwarded");
        }
        // The uid may have been another user's since the last check.
        keeper.vet(kerberos, user.uid)?;
        let (held, is_new) = keeper.holdings.offer(kerberos, user.uid, ticket)?;
        let verdict = if is_new { "stored" } else { "the earlier ticket stays" };
        let limit = date(held.limit);
        audit(&format!("deposit: uid {} by {who}: {verdict}, good until {limit}", user.uid));
        let time_limit = keeper.cluster.layout().time_limit(partitions);
        Ok(Reply::Deposited { held, is_new, time_limit })
    }

    fn status(&self) -> Result<Reply, No> {
        let uid = users::enabled(self.kerberos, self.caller)?.uid;
        self.keeper.vet(self.kerberos, uid)?;
        Ok(Reply::Status(self.keeper.holdings.of(uid).map(|held| held.summary())))
    }

    fn forget(&self) -> Result<Reply, No> {
        let uid = users::enabled(self.kerberos, self.caller)?.uid;
        let was_held = self.keeper.holdings.destroy(uid, |_| true)?;
        if was_held {
            audit(&format!("destruction: uid {uid}: asked for by {}", self.who));
        }
        Ok(Reply::Forgotten(was_held))
    }

    fn fetch(&self, job: u32, uid: u32) -> Result<Reply, No> {
        let Self { keeper, kerberos, who, .. } = self;
        let Some(host) = self.host() else {
            return refuse(format!(
                "only host/NAME@{} may fetch",
                Escaped(&keeper.principal.realm)
            ));
        };
        // Before Slurm is asked, so that a revocation reaches the node even while Slurm is down.
        keeper.vet(kerberos, uid)?;
        let held = || keeper.holdings.of(uid).map(|it| it.ticket).filter(|it| it.expires > now());
        let none = || {
            audit(&format!("refusal: job {job} for {who}: no ticket of uid {uid} is held"));
            Ok(Reply::NoTicket)
        };
        if held().is_none() {
            return none();
        }
        keeper.cluster.confirm(job, uid, host)?;
        let Some(ticket) = held() else { return none() };
        // A node asks at every check, so its job always has the margin left.
        let expires = now() + keeper.config.check_interval + keeper.config.renew_margin;
        let short = ticket.shortened(kerberos, expires);
        let trouble = short.as_ref().err().map(ToString::to_string);
        keeper.holdings.update(uid, &ticket, |held| held.trouble = trouble);
        let short = short.context("forwarding the ticket")?;
        let (owner, expires) = (&short.client, date(short.expires));
        audit(&format!(
            "hand-out: uid {uid}, {owner}, for job {job} to {who}: valid until {expires}"
        ));
        Ok(Reply::Ticket(Bytes(short.bytes)))
    }

    fn ping(&self) -> Reply {
        let time = now();
        let check = || {
            // Only a machine may make the keeper ask Slurm.
            if self.host().is_some() || *self.caller == self.keeper.principal {
                self.keeper.cluster.read_layout(slurm::SHORT)?;
            } else {
                users::enabled(self.kerberos, self.caller)?;
            }
            Ok(users::check_maps()?)
        };
        let problem = check().err().map(|no: No| no.why());
        let nodes = self.host().and_then(|host| self.keeper.cluster.nodes_of(host).ok());
        Reply::Pong { time, problem, nodes: nodes.unwrap_or_default() }
    }

    /// Another realm that ours trusts could name any of its machines like a node.
    fn host(&self) -> Option<&[u8]> {
        self.caller.instance_of("host").filter(|_| self.caller.realm == self.keeper.principal.realm)
    }
}
