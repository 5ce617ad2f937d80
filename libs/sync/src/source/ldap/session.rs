//! One connection to an LDAP server: its requests, and its replies within the run's bounds.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::time::Duration;
use std::{mem, thread};

use anyhow::{Context, anyhow};
use nsscache_common::Escaped;
use nsscache_net::Failure;
use nsscache_net::stream::Stream;
use nsscache_net::tls::{self, ClientConfig};

use super::ber::{self, Elements, INTEGER, OCTETS, SEQUENCE, element, nest, number};
use super::uri::Address;
use crate::source::bounds::Bounds;

const START_TLS: &[u8] = b"1.3.6.1.4.1.1466.20037";
const BUFFER_BYTES: usize = 64 << 10;

const GATHERING: Duration = Duration::from_micros(400);

const LOST: &str = "the connection was lost";

/// slapd sends no alert, and in TLS 1.3 it judges our certificate only after our handshake is over.
const LOST_AT_TLS: &str = "the connection was lost as TLS began; the server may want a client \
    certificate that it trusts, in ldap_tls_certfile, or speak no TLS on this port";

const SUCCESS: u64 = 0;
const PROTOCOL_ERROR: u64 = 2;

pub struct Session<'a> {
    stream: BufReader<Stream>,
    pub bounds: &'a Bounds,
    last_id: u32,
    reply: Vec<u8>,
    /// What to say if the server hangs up.
    lost: &'static str,
    patience: Option<Duration>,
    /// The requests that go on beside the last one, and the messages that they have brought.
    standing_ids: Vec<u64>,
    news: Vec<Vec<u8>>,
}

/// One reply to the last request.
pub struct Reply<'a> {
    pub tag: u8,
    pub content: &'a [u8],
    pub controls: Elements<'a>,
}

impl<'a> Reply<'a> {
    /// With the id of its request.
    pub fn decode(message: &'a [u8]) -> Option<(u64, Self)> {
        let mut parts = Elements(message);
        let (id, (tag, content)) = (parts.content().and_then(ber::to_number)?, parts.next()?);
        Some((id, Self { tag, content, controls: Elements(parts.content().unwrap_or_default()) }))
    }
}

/// How an operation has ended.
pub struct Ending {
    pub code: u64,
    text: Vec<u8>,
    /// The server's part of a SASL exchange.
    #[cfg_attr(not(feature = "gssapi"), allow(dead_code))]
    pub challenge: Vec<u8>,
}

impl<'a> Session<'a> {
    /// `patience` is how long the server may be silent. With `tls`, a plain TCP address gets StartTLS.
    pub fn open(
        address: &Address,
        tls: Option<&ClientConfig>,
        patience: Option<Duration>,
        bounds: &'a Bounds,
    ) -> Result<Self, Failure> {
        let deadline = bounds.deadline().at;
        let stream = match address {
            Address::Tcp { host, port, .. } => Stream::tcp(host, *port, patience, deadline),
            Address::Socket(path) => Stream::unix(path, patience, deadline),
        };
        let buffered = |stream| BufReader::with_capacity(BUFFER_BYTES, stream);
        let stream = buffered(stream.map_err(|error| broken(error, LOST).context("connecting"))?);
        let (reply, standing_ids, news) = Default::default();
        let mut session =
            Self { stream, bounds, last_id: 0, reply, lost: LOST, patience, standing_ids, news };
        if let (Address::Tcp { host, starts_with_tls, .. }, Some(tls)) = (address, tls) {
            if !starts_with_tls {
                let ending = session.call(&nest(0x77, &[element(0x80, START_TLS)]), 0x78)?;
                if ending.code == PROTOCOL_ERROR {
                    let meaning =
                        "the server does not offer it; check ldap_tls_starttls and ldap_uri";
                    return Err(Failure::OfThisServer(ending.error("starting TLS", meaning)));
                }
                ending.succeeded("starting TLS")?;
            }
            // What the server sent in the clear after its reply goes with the old buffer.
            let secured = session.stream.into_inner().secured(host, tls);
            session.stream = buffered(
                secured.map_err(|error| broken(error, LOST_AT_TLS).context("connecting"))?,
            );
            session.lost = LOST_AT_TLS;
        }
        Ok(session)
    }

    /// `credentials` is the BER of a password or of a SASL mechanism's next step.
    pub fn bind(&mut self, dn: &str, credentials: Vec<u8>) -> Result<Ending, Failure> {
        let request =
            nest(0x60, &[number(INTEGER, 3), element(OCTETS, dn.as_bytes()), credentials]);
        self.call(&request, 0x61).map_err(|failure| failure.context("binding"))
    }

    #[cfg(feature = "gssapi")]
    pub fn channel_binding(&self) -> Option<Vec<u8>> {
        self.stream.get_ref().channel_binding()
    }

    /// `request` is the BER of an operation, and of its controls if it has any.
    pub fn send(&mut self, request: &[u8]) -> Result<(), Failure> {
        self.last_id += 1;
        let message = element(SEQUENCE, &[&number(INTEGER, self.last_id), request].concat());
        let stream = self.stream.get_mut();
        stream
            .write_all(&message)
            .and_then(|()| stream.flush())
            .map_err(|error| broken(error, self.lost))
    }

    /// Sends a request whose replies never end. They are kept for [`Self::take_news`].
    pub fn send_standing(&mut self, request: &[u8]) -> Result<(), Failure> {
        self.send(request)?;
        self.standing_ids.push(self.last_id.into());
        Ok(())
    }

    /// Waits up to `limit` for a first one.
    pub fn take_news(&mut self, limit: Duration) -> Result<Vec<Vec<u8>>, Failure> {
        while self.has_input(if self.news.is_empty() { limit } else { Duration::ZERO })? {
            if !self.read_message()? {
                return Err(malformed().into());
            }
        }
        Ok(mem::take(&mut self.news))
    }

    /// `None` brings back the patience that the site has set.
    pub fn set_patience(&mut self, patience: Option<Duration>) {
        self.stream.get_mut().set_limits(patience.or(self.patience), self.bounds.deadline().at);
    }

    fn has_input(&mut self, limit: Duration) -> Result<bool, Failure> {
        if limit.is_zero() {
            return Ok(!self.stream.buffer().is_empty());
        }
        self.set_patience(Some(limit));
        let filled = self.stream.fill_buf().map(drop);
        self.set_patience(None);
        let silences = [ErrorKind::WouldBlock, ErrorKind::TimedOut, ErrorKind::Interrupted];
        match filled {
            Err(error) if silences.contains(&error.kind()) => Ok(false),
            filled => filled.map(|()| true).map_err(|error| broken(error, LOST)),
        }
    }

    /// A server sends each entry by itself, and waking us for each costs it more than the entry.
    pub fn let_replies_gather(&self) {
        if self.stream.buffer().is_empty() {
            thread::sleep(GATHERING);
        }
    }

    pub fn receive(&mut self) -> Result<Reply<'_>, Failure> {
        while self.read_message()? {}
        let reply = Reply::decode(&self.reply).filter(|&(id, _)| id == u64::from(self.last_id));
        Ok(reply.ok_or_else(malformed)?.1)
    }

    /// Says whether it was news, and so has been put aside.
    fn read_message(&mut self) -> Result<bool, Failure> {
        let (mut head, mut digits) = ([0; 2], [0; 8]);
        let lost = mem::replace(&mut self.lost, LOST);
        self.stream.read_exact(&mut head).map_err(|error| broken(error, lost))?;
        let broken = |error| broken(error, LOST);
        let count = ber::length_digits(head[1]).filter(|_| head[0] == SEQUENCE);
        let digits =
            &mut digits[..count.context("the server does not speak LDAP; check ldap_uri")?];
        self.stream.read_exact(digits).map_err(broken)?;
        let length = ber::length(head[1], digits).ok_or_else(malformed)?;
        self.bounds.count_reply(length)?;
        self.reply.clear();
        if self.stream.by_ref().take(length).read_to_end(&mut self.reply).map_err(broken)? as u64
            != length
        {
            return Err(broken(ErrorKind::UnexpectedEof.into()));
        }

        match Elements(&self.reply).content().and_then(ber::to_number) {
            // The one message that nobody asks for: the server is about to hang up.
            Some(0) => Err(broken(ErrorKind::UnexpectedEof.into())),
            Some(id) if self.standing_ids.contains(&id) => {
                self.news.push(mem::take(&mut self.reply));
                Ok(self.bounds.check_entries(self.news.len()).map(|()| true)?)
            }
            _ => Ok(false),
        }
    }

    /// An unbind spares the server's log a lost connection.
    pub fn close(mut self) {
        let _ = self.send(&element(0x42, &[]));
    }

    fn call(&mut self, request: &[u8], reply_tag: u8) -> Result<Ending, Failure> {
        self.send(request)?;
        let reply = self.receive()?;
        Ok(Ending::decode(reply.content)
            .filter(|_| reply.tag == reply_tag)
            .ok_or_else(malformed)?)
    }
}

impl Ending {
    pub fn decode(content: &[u8]) -> Option<Self> {
        let mut parts = Elements(content);
        let code = parts.content().filter(|digits| !digits.is_empty()).and_then(ber::to_number)?;
        let (_matched_dn, text) = (parts.content()?, parts.content()?);
        let challenge = parts.find(|&(tag, _)| tag == 0x87).unwrap_or_default().1;
        Some(Self { code, text: text[..text.len().min(500)].into(), challenge: challenge.into() })
    }

    /// `proof` is what the mechanism rests on.
    pub fn bound_by_sasl(&self, doing: &str, proof: &str) -> Result<(), Failure> {
        if !matches!(self.code, 7 | 48..=50) {
            return self.succeeded(doing);
        }
        let advice = format!("check {proof}, ldap_sasl_mech and ldap_sasl_authzid");
        Err(self.error(doing, &format!("the server refused; {advice}")).into())
    }

    fn error(&self, doing: &str, meaning: &str) -> anyhow::Error {
        anyhow!("{doing}: {meaning} (LDAP result {} {})", self.code, Escaped(&self.text))
    }

    pub fn succeeded(&self, doing: &str) -> Result<(), Failure> {
        let meaning = match self.code {
            SUCCESS => return Ok(()),
            3 => "the server's time limit cut the result short",
            4 | 11 => "the server's size limit cut the result short; raise it for this account",
            8 | 13 => {
                "the server requires TLS or stronger authentication; use ldaps:// or ldap_tls_starttls"
            }
            10 => {
                "the server refers to another one, and referrals are not followed; check ldap_base"
            }
            32 | 34 => "no such base or entry; check ldap_base and ldap_bind_dn",
            48 | 49 => "invalid credentials; check ldap_bind_dn and its password",
            50 => "access denied",
            51..=53 => "the server is busy, unavailable or unwilling",
            _ => "it failed",
        };
        let error = self.error(doing, meaning);
        Err(if matches!(self.code, 3 | 51..=53) {
            Failure::Temporary(error, None)
        } else {
            Failure::Permanent(error)
        })
    }
}

pub fn malformed() -> anyhow::Error {
    anyhow!("the server sent a malformed reply")
}

fn broken(error: io::Error, lost: &str) -> Failure {
    if let Some(cause) = tls::explain(&error, "ldap_tls_cacertfile", "ldap_tls_certfile") {
        return Failure::OfThisServer(anyhow!(cause));
    }
    let cause = if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) {
        "timed out".into()
    } else if matches!(
        error.kind(),
        ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset | ErrorKind::BrokenPipe
    ) {
        lost.into()
    } else {
        error.to_string()
    };
    Failure::Temporary(anyhow!(cause), None)
}
