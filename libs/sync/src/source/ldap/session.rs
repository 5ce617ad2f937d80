//! One connection to an LDAP server: its requests, and its replies within the run's bounds.

use std::io::ErrorKind::{self, BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof, WouldBlock};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, anyhow};
use nsscache_net::Failure;
use nsscache_net::stream::Stream;
use nsscache_net::tls::{self, ClientConfig};

use super::ber::{self, Elements, INTEGER, OCTETS, SEQUENCE, element, nest, number};
use super::reply::{LdapResult, PASSWORD_POLICY, Reply, malformed};
use super::uri::Address;
use super::wire::Wire;
use crate::source::bounds::Bounds;

const START_TLS: &[u8] = b"1.3.6.1.4.1.1466.20037";
const PROTOCOL_ERROR: u64 = 2;
const BUFFER_BYTES: usize = 64 << 10;
const BATCHING_PAUSE: Duration = Duration::from_micros(400);

const LOST: &str = "the connection was lost";

/// slapd sends no alert, and in TLS 1.3 it checks our certificate only after our handshake is over.
const LOST_AT_TLS: &str = "the connection was lost as TLS began; the server may want a client \
    certificate that it trusts, in ldap_tls_certfile, or speak no TLS on this port";

pub struct Session<'a> {
    stream: BufReader<Wire>,
    pub bounds: &'a Bounds,
    /// The URI, and whether it is not the first of those that the site names.
    pub server: String,
    pub is_standby: bool,
    pub is_secured: bool,
    last_id: u32,
    reply: Vec<u8>,
    /// What to say if the server hangs up.
    lost: &'static str,
    /// How long the server may be silent.
    timeout: Option<Duration>,
    /// The requests that stay open beside the last one, and the messages that they have brought.
    persistent_ids: Vec<u64>,
    queue: Vec<Vec<u8>>,
}

impl<'a> Session<'a> {
    /// With `tls`, a plain TCP address gets StartTLS. If that `is_optional`, a server may refuse it.
    pub fn open(
        address: &Address,
        (tls, is_optional): (Option<&ClientConfig>, bool),
        timeout: Option<Duration>,
        bounds: &'a Bounds,
    ) -> Result<Self, Failure> {
        let deadline = bounds.deadline().at;
        let stream = match address {
            Address::Tcp { host, port, .. } => Stream::tcp(host, *port, timeout, deadline),
            Address::Socket(path) => Stream::unix(path, timeout, deadline),
        };
        let stream = buffered(stream, LOST)?;
        let (server, is_standby, last_id, reply, persistent_ids, queue) = Default::default();
        let mut session = Self {
            stream,
            bounds,
            server,
            is_standby,
            last_id,
            reply,
            lost: LOST,
            is_secured: false,
            timeout,
            persistent_ids,
            queue,
        };
        if let (Address::Tcp { host, is_ldaps, .. }, Some(tls)) = (address, tls) {
            if !is_ldaps && !session.request_tls(is_optional)? {
                return Ok(session);
            }
            // What the server sent in the clear after its reply is dropped with the old buffer.
            session.stream =
                buffered(session.stream.into_inner().stream.secured(host, tls), LOST_AT_TLS)?;
            (session.lost, session.is_secured) = (LOST_AT_TLS, true);
        }
        Ok(session)
    }

    /// `credentials` is the BER of a password or of a SASL mechanism's next step.
    pub fn bind(&mut self, dn: &str, credentials: Vec<u8>) -> Result<LdapResult, Failure> {
        let parts = [number(INTEGER, 3), element(OCTETS, dn.as_bytes()), credentials];
        self.call(&nest(0x60, &parts), 0x61).map_err(|failure| failure.context("binding"))
    }

    /// It also asks for the state of her password, which a server tells only then.
    pub fn bind_as_user(&mut self, dn: &str, password: &[u8]) -> Result<LdapResult, Failure> {
        let parts = [number(INTEGER, 3), element(OCTETS, dn.as_bytes()), element(0x80, password)];
        let control = nest(0xa0, &[nest(SEQUENCE, &[element(OCTETS, PASSWORD_POLICY)])]);
        self.call(&[nest(0x60, &parts), control].concat(), 0x61)
    }

    #[cfg(feature = "gssapi")]
    pub fn channel_binding(&self) -> Option<Vec<u8>> {
        self.stream.get_ref().stream.channel_binding()
    }

    /// What has come in the clear after the bind's reply must not pass for an encrypted message.
    #[cfg(feature = "gssapi")]
    pub fn encrypt_with(&mut self, layer: Box<dyn super::wire::Layer>) {
        self.stream.consume(self.stream.buffer().len());
        self.stream.get_mut().layer = Some(layer);
    }

    /// `request` is the BER of an operation, and of its controls if it has any.
    pub fn send(&mut self, request: &[u8]) -> Result<(), Failure> {
        self.last_id += 1;
        let message = element(SEQUENCE, &[&number(INTEGER, self.last_id), request].concat());
        let stream = self.stream.get_mut();
        stream.write_all(&message).and_then(|()| stream.flush()).map_err(|it| broken(it, self.lost))
    }

    /// Sends a request whose replies never end. They are kept for [`Self::take_queued`].
    pub fn send_persistent(&mut self, request: &[u8]) -> Result<(), Failure> {
        self.send(request)?;
        self.persistent_ids.push(self.last_id.into());
        Ok(())
    }

    /// The replies to persistent requests. It waits up to `limit` for a first one.
    pub fn take_queued(&mut self, limit: Duration) -> Result<Vec<Vec<u8>>, Failure> {
        while self.has_input(if self.queue.is_empty() { limit } else { Duration::ZERO })? {
            if !self.read_or_queue()? {
                return Err(malformed().into());
            }
        }
        Ok(mem::take(&mut self.queue))
    }

    pub fn configure_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
        self.set_timeout(None);
    }

    /// `None` brings back the configured timeout.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.stream
            .get_mut()
            .stream
            .set_limits(timeout.or(self.timeout), self.bounds.deadline().at);
    }

    /// A server sends each entry by itself, and waking us for each costs it more than the entry.
    pub fn let_replies_gather(&self) {
        if self.stream.buffer().is_empty() {
            thread::sleep(BATCHING_PAUSE);
        }
    }

    /// The next reply to the last request.
    pub fn receive(&mut self) -> Result<Reply<'_>, Failure> {
        while self.read_or_queue()? {}
        let reply =
            Reply::decode(&self.reply).filter(|it| it.request_id == u64::from(self.last_id));
        Ok(reply.ok_or_else(malformed)?)
    }

    /// An unbind spares the server's log a lost connection.
    pub fn close(mut self) {
        let _ = self.send(&element(0x42, &[]));
    }

    /// Says whether the server agrees.
    fn request_tls(&mut self, is_optional: bool) -> Result<bool, Failure> {
        let result = self.call(&nest(0x77, &[element(0x80, START_TLS)]), 0x78)?;
        if is_optional && result.code != 0 {
            return Ok(false);
        } else if result.code == PROTOCOL_ERROR {
            let meaning = "the server does not offer it; check ldap_tls_starttls and ldap_uri";
            return Err(Failure::OfThisServer(result.error("starting TLS", meaning)));
        }
        result.check("starting TLS").map(|()| true)
    }

    fn call(&mut self, request: &[u8], reply_tag: u8) -> Result<LdapResult, Failure> {
        self.send(request)?;
        let reply = self.receive()?;
        Ok(if reply.tag == reply_tag { reply.result() } else { Err(malformed()) }?)
    }

    fn has_input(&mut self, limit: Duration) -> Result<bool, Failure> {
        if limit.is_zero() {
            return Ok(!self.stream.buffer().is_empty());
        }
        self.set_timeout(Some(limit));
        let filled = self.stream.fill_buf().map(drop);
        self.set_timeout(None);
        match filled {
            Err(it) if matches!(it.kind(), WouldBlock | TimedOut | ErrorKind::Interrupted) => {
                Ok(false)
            }
            filled => filled.map(|()| true).map_err(|error| broken(error, LOST)),
        }
    }

    /// Reads one message, and says whether it has gone to the queue.
    fn read_or_queue(&mut self) -> Result<bool, Failure> {
        self.read_message()?;
        match Elements(&self.reply).content().and_then(ber::to_number) {
            // The one message that nobody asks for says that the server is about to hang up.
            Some(0) => Err(broken(UnexpectedEof.into(), LOST)),
            Some(id) if self.persistent_ids.contains(&id) => {
                self.queue.push(mem::take(&mut self.reply));
                Ok(self.bounds.check_entries(self.queue.len()).map(|()| true)?)
            }
            _ => Ok(false),
        }
    }

    fn read_message(&mut self) -> Result<(), Failure> {
        let (mut head, mut digits) = ([0; 2], [0; 8]);
        let lost = mem::replace(&mut self.lost, LOST);
        self.stream.read_exact(&mut head).map_err(|error| broken(error, lost))?;
        let broken = |error| broken(error, LOST);
        let count = ber::length_digits(head[1]).filter(|_| head[0] == SEQUENCE);
        let count = count.context("the server does not speak LDAP; check ldap_uri")?;
        self.stream.read_exact(&mut digits[..count]).map_err(broken)?;
        let length = ber::length(head[1], &digits[..count]).ok_or_else(malformed)?;
        self.bounds.count_reply(length)?;
        // Unlike `read_exact`, this takes memory only for the bytes that really arrive.
        self.reply.clear();
        let read =
            self.stream.by_ref().take(length).read_to_end(&mut self.reply).map_err(broken)?;
        if read as u64 == length { Ok(()) } else { Err(broken(UnexpectedEof.into())) }
    }
}

fn buffered(stream: io::Result<Stream>, lost: &str) -> Result<BufReader<Wire>, Failure> {
    let stream = stream.map_err(|error| broken(error, lost).context("connecting"))?;
    Ok(BufReader::with_capacity(BUFFER_BYTES, Wire::new(stream)))
}

fn broken(error: io::Error, lost: &str) -> Failure {
    if let Some(cause) = tls::explain(&error, "ldap_tls_cacertfile", "ldap_tls_certfile") {
        return Failure::OfThisServer(anyhow!(cause));
    }
    let cause = match error.kind() {
        kind if [WouldBlock, TimedOut].contains(&kind) => anyhow!("timed out"),
        kind if [UnexpectedEof, ConnectionReset, BrokenPipe].contains(&kind) => anyhow!("{lost}"),
        _ => anyhow!("{error}"),
    };
    Failure::Temporary(cause, None)
}
