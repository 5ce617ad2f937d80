//! Answering a caller whom Kerberos has authenticated.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use nsscache_common::Escaped;
use nsscache_common::clock::now;
use nsscache_krb_wire::{Bytes, Reply, Request};

use super::state::Keeper;
use super::users;
use super::users::{Refused, refuse};
use crate::log::{audit, date};
use crate::slurm;
use nsscache_kerberos::{Kerberos, Principal, Ticket};

struct Call<'a> {
    keeper: &'a Keeper,
    kerberos: &'a Kerberos,
    caller: &'a Principal,
    address: SocketAddr,
    /// The caller and her address, for the audit line.
    who: String,
}

pub fn answer(
    keeper: &Keeper,
    kerberos: &Kerberos,
    caller: &Principal,
    address: SocketAddr,
    request: Request,
) -> Reply {
    let call =
        Call { keeper, kerberos, caller, address, who: format!("{caller} at {}", address.ip()) };
    let (what, outcome) = match request {
        Request::Deposit { ticket, uid, partitions } => {
            ("storing a ticket".into(), call.deposit(ticket, uid, partitions.as_deref()))
        }
        Request::Status => ("status".into(), call.status()),
        Request::Forget => ("forgetting".into(), call.forget()),
        Request::Fetch { job, uid } => (format!("job {job}"), call.fetch(job, uid)),
        Request::Ping => ("ping".into(), Ok(call.ping())),
    };
    outcome.unwrap_or_else(|error| {
        let why = format!("{error:#}");
        audit(&format!("refusal: {what} for {}: {why}", call.who));
        if error.is::<Refused>() { Reply::Refused(why) } else { Reply::Unavailable(why) }
    })
}

impl Call<'_> {
    fn deposit(&self, bytes: Bytes, uid: Option<u32>, partitions: Option<&str>) -> Result<Reply> {
        let Self { keeper, kerberos, caller, who, .. } = self;
        let user = users::enabled(kerberos, caller)?;
        if let Some(uid) = uid.filter(|&uid| uid != user.uid) {
            let name = Escaped(&user.name);
            return refuse(format!("the ticket is {name}'s, and uid {uid} is not"));
        }
        let ticket =
            Ticket::from_bytes(kerberos, bytes.0).or_else(|it| refuse(format!("{it:#}")))?;
        if ticket.client != **caller || !ticket.is_forwardable || ticket.expires <= now() {
            return refuse("the ticket is another's, has expired, or cannot be forwarded");
        }
        // The uid may have been another user's since the last check.
        keeper.revoke_if_disabled(kerberos, user.uid)?;
        let (held, is_new) = keeper.tickets.offer(kerberos, user.uid, ticket)?;
        let verdict = if is_new { "stored" } else { "the earlier ticket stays" };
        let limit = date(held.limit);
        audit(&format!("deposit: uid {} by {who}: {verdict}, good until {limit}", user.uid));
        let time_limit = keeper.cluster.layout().time_limit(partitions);
        Ok(Reply::Deposited { held, is_new, time_limit })
    }

    fn status(&self) -> Result<Reply> {
        let uid = users::enabled(self.kerberos, self.caller)?.uid;
        self.keeper.revoke_if_disabled(self.kerberos, uid)?;
        Ok(Reply::Status(self.keeper.tickets.get(uid).map(|it| it.summary())))
    }

    fn forget(&self) -> Result<Reply> {
        let uid = users::enabled(self.kerberos, self.caller)?.uid;
        let was_stored = self.keeper.tickets.destroy(uid, |_| true)?;
        if was_stored {
            audit(&format!("destruction: uid {uid}: asked for by {}", self.who));
        }
        Ok(Reply::Forgotten(was_stored))
    }

    fn fetch(&self, job: u32, uid: u32) -> Result<Reply> {
        let Self { keeper, kerberos, who, .. } = self;
        let Some(host) = &self.host()? else {
            let realm = Escaped(&keeper.principal.realm);
            return refuse(format!("only host/NAME@{realm}, or NAME$ there, may fetch"));
        };
        // This comes first, so that a revocation reaches the node even while Slurm is down.
        keeper.revoke_if_disabled(kerberos, uid)?;
        let usable = || keeper.tickets.get(uid).map(|it| it.ticket).filter(|it| it.expires > now());
        let no_ticket = || {
            audit(&format!("refusal: job {job} for {who}: no ticket of uid {uid} is held"));
            Ok(Reply::NoTicket)
        };
        if usable().is_none() {
            return no_ticket();
        }
        keeper.cluster.confirm_job(job, uid, host)?;
        let Some(ticket) = usable() else { return no_ticket() };
        // A node asks at every check, so its job always has the margin left.
        let expires = now() + keeper.config.check_interval + keeper.config.renew_margin;
        let short = ticket.shortened(kerberos, expires);
        let error = short.as_ref().err().map(ToString::to_string);
        keeper.tickets.update(uid, &ticket, |stored| stored.last_error = error);
        let short = short.context("forwarding the ticket")?;
        let (owner, expires) = (&short.client, date(short.expires));
        audit(&format!(
            "hand-out: uid {uid}, {owner}, for job {job} to {who}: valid until {expires}"
        ));
        Ok(Reply::Ticket(Bytes(short.bytes)))
    }

    fn ping(&self) -> Reply {
        let (time, host) = (now(), self.host());
        let nodes = host.iter().flatten().find_map(|host| self.keeper.cluster.nodes_of(host).ok());
        let check = || {
            // Only a machine may make the keeper ask Slurm.
            if host?.is_some() || *self.caller == self.keeper.principal {
                self.keeper.cluster.read_layout(slurm::SHORT_TIMEOUT)?;
            } else {
                users::enabled(self.kerberos, self.caller)?;
            }
            users::check_maps()
        };
        let problem = check().err().map(|error| format!("{error:#}"));
        Reply::Pong { time, problem, nodes: nodes.unwrap_or_default() }
    }

    /// Another realm that ours trusts could name any of its machines like a node.
    fn host(&self) -> Result<Option<Vec<u8>>> {
        let Self { keeper, caller, address, .. } = self;
        if caller.realm != keeper.principal.realm {
            return Ok(None);
        } else if caller.machine().is_some() {
            return keeper.cluster.node_of_account(caller, *address).map(|it| Some(it.into()));
        }
        Ok(caller.instance_of("host").map(Vec::from))
    }
}
