//! Asking the keeper, as a user or as a node.

use std::io::{self, ErrorKind};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use nix::unistd::{geteuid, gethostname};
use nsscache_common::clock::now;
use nsscache_common::{Escaped, shown};
use nsscache_krb_wire::{Frame, Reply, Request, decode, encode};
use nsscache_node::system::timeout::within;

use crate::config::Config;
use crate::log::one_line;
use crate::privileged;
use crate::timed_stream::TimedStream;
use nsscache_kerberos::{Cache, Initiator, Kerberos, Keytab, Principal, Ticket};

/// This covers everything that a submission or the start of a step waits for.
const TIMEOUT: Duration = Duration::from_secs(4);

pub struct Client {
    pub config: Config,
    pub kerberos: Kerberos,
    deadline: Instant,
    waits_for: Arc<Mutex<String>>,
}

/// Runs `work` with a new client, and gives it up after a few seconds.
pub fn with_client<T: Send + 'static>(
    config: &Config,
    work: impl FnOnce(&Client) -> Result<T> + Send + 'static,
) -> Result<T> {
    let (config, deadline) = (config.clone(), Instant::now() + TIMEOUT);
    let waits_for = Arc::new(Mutex::new(String::from("the KDC")));
    let last_waited_for = waits_for.clone();
    // The wait is a little longer, so that a cause which is found at the deadline is reported.
    within(TIMEOUT + Duration::from_millis(200), move || {
        work(&Client { config, kerberos: Kerberos::new()?, deadline, waits_for })
    })
    .unwrap_or_else(|| {
        bail!("{} gave no answer in {} s", last_waited_for.lock().unwrap(), TIMEOUT.as_secs())
    })
}

impl Client {
    /// The user's own cache, and the ticket in it.
    pub fn user(&self) -> Result<(Cache<'_>, Ticket)> {
        let found = Cache::of_user(&self.kerberos).and_then(|it| Ok((it.ticket()?, it)));
        let (ticket, cache) = found
            .map_err(|error| anyhow!("you have no Kerberos ticket ({error}); run kinit -f"))?;
        ensure!(ticket.expires > now(), "your Kerberos ticket has expired; run kinit -f");
        Ok((cache, ticket))
    }

    /// The keytab's principals that may stand for this node, the better first: `host/NAME`, named like Slurm's
    /// node or else like this machine, and Active Directory's `NAME$`.
    pub fn node_principals(
        &self,
        keytab: &Keytab<'_>,
        node: Option<&str>,
    ) -> Result<Vec<Principal>> {
        let machine = gethostname()?.to_string_lossy().into_owned();
        let match_length = |host: &[u8], name: &str| {
            let first =
                |name: &[u8]| name.split(|&it| it == b'.').next().map(<[u8]>::to_ascii_lowercase);
            // A full name says more than a short one.
            (first(host) == first(name.as_bytes())).then_some(host.len())
        };
        let hosts = keytab.keys.iter().rev().filter_map(|key| {
            let host = key.principal.instance_of("host")?;
            let is_lower = !host.iter().any(u8::is_ascii_uppercase);
            let rank = (
                node.and_then(|it| match_length(host, it)),
                match_length(host, &machine),
                is_lower,
            );
            Some((rank, &key.principal))
        });
        let host = hosts.max_by_key(|(rank, _)| *rank).map(|(_, principal)| principal);
        let accounts =
            keytab.keys.iter().rev().map(|key| &key.principal).filter(|it| it.machine().is_some());
        let account = accounts.max_by_key(|it| {
            (node.is_some_and(|node| it.is_machine(node)), it.is_machine(&machine))
        });
        let all = Vec::from_iter(host.into_iter().chain(account).cloned());
        ensure!(!all.is_empty(), "{} has no key of host/NAME or NAME$", shown(&self.config.keytab));
        Ok(all)
    }

    /// A cache with this machine's own ticket.
    pub fn node(&self, name: Option<&str>) -> Result<(Cache<'_>, Ticket)> {
        let keytab = Keytab::read(&self.kerberos, &self.config.keytab)?;
        let mut outcome = Err(anyhow!("no principal"));
        for principal in self.node_principals(&keytab, name)? {
            outcome = outcome.or_else(|_| keytab.log_in(&principal));
        }
        outcome
    }

    pub fn ask(&self, cache: &Cache<'_>, request: &Request) -> Result<Reply> {
        let service = self.config.keeper_principal(&self.kerberos)?;
        let (initiator, token) = Initiator::start(cache, &service)
            .with_context(|| format!("getting a ticket for {service}"))?;
        let keeper = format!("the keeper at {}", self.config.keeper);
        keeper.clone_into(&mut self.waits_for.lock().unwrap());
        let is_machine =
            geteuid().is_root() && cache.ticket().is_ok_and(|it| it.client.machine().is_some());
        let exchange = || {
            let (mut stream, answer) = self.greet(&Frame::Token(token), is_machine)?;
            let mut session = initiator.finish(&token_of(answer)?)?;
            Frame::Token(session.seal(&encode(request))?).write(&mut stream)?;
            anyhow::Ok(decode(&session.open(&token_of(Frame::read(&mut stream)?)?)?)?)
        };
        exchange().context(keeper)
    }

    /// A keeper that is busy closes the connection unread, so the greeting can be sent again.
    fn greet(&self, greeting: &Frame, is_machine: bool) -> io::Result<(TimedStream, Frame)> {
        let pause = Duration::from_millis(200);
        loop {
            let mut stream = self.connect(is_machine)?;
            let answer = greeting.write(&mut stream).and_then(|()| Frame::read(&mut stream));
            let may_retry = answer.as_ref().is_err_and(|it| it.kind() != ErrorKind::InvalidData);
            if !may_retry || Instant::now() + pause >= self.deadline {
                return Ok((stream, answer?));
            }
            sleep(pause);
        }
    }

    fn connect(&self, is_machine: bool) -> io::Result<TimedStream> {
        let keeper = &self.config.keeper;
        let addresses: Vec<_> = (&*keeper.host, keeper.port).to_socket_addrs()?.collect();
        let mut failure = io::Error::other("its name has no address");
        for address in &addresses {
            let connect = if is_machine { privileged::connect } else { TcpStream::connect_timeout };
            match connect(address, TIMEOUT / addresses.len() as u32) {
                Ok(stream) => return Ok(TimedStream { stream, deadline: self.deadline }),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

fn token_of(frame: Frame) -> Result<Vec<u8>> {
    match frame {
        Frame::Token(token) => Ok(token),
        Frame::Failure(why) => bail!("authentication failed: {}", Escaped(&why)),
    }
}

/// The error for a reply that is not the expected one.
pub fn unexpected_reply(reply: &Reply) -> anyhow::Error {
    if let Reply::Refused(why) = reply {
        anyhow!("the keeper refuses: {}", one_line(why))
    } else if let Reply::Unavailable(why) = reply {
        anyhow!("the keeper cannot serve now: {}", one_line(why))
    } else {
        anyhow!("the keeper has answered another question")
    }
}
