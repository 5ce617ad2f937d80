//! A connection, with or without TLS, on which no call outlasts a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};
#[cfg(unix)]
use std::{os::fd::OwnedFd, os::unix::net::UnixStream, path::Path};

use rustls::ClientConnection;

use crate::tls::{self, ClientConfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Stream {
    plain: TimedSocket,
    tls: Option<Box<ClientConnection>>,
}

struct TimedSocket {
    /// It may be a Unix socket, for which reading, writing and timeouts are the same system calls.
    socket: TcpStream,
    /// How long the other side may be silent.
    idle_timeout: Option<Duration>,
    deadline: Instant,
}

impl Stream {
    pub fn tcp(
        host: &str,
        port: u16,
        idle_timeout: Option<Duration>,
        deadline: Instant,
    ) -> io::Result<Self> {
        let mut failure = io::Error::other("the name has no address");
        for address in (host, port).to_socket_addrs()? {
            let timeout = next_timeout(idle_timeout, deadline)?.min(CONNECT_TIMEOUT);
            match TcpStream::connect_timeout(&address, timeout) {
                Ok(socket) => {
                    socket.set_nodelay(true)?;
                    return Ok(Self::new(socket, idle_timeout, deadline));
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    #[cfg(unix)]
    pub fn unix(path: &Path, idle: Option<Duration>, deadline: Instant) -> io::Result<Self> {
        Ok(Self::new(OwnedFd::from(UnixStream::connect(path)?).into(), idle, deadline))
    }

    fn new(socket: TcpStream, idle_timeout: Option<Duration>, deadline: Instant) -> Self {
        Self { plain: TimedSocket { socket, idle_timeout, deadline }, tls: None }
    }

    /// Goes through the TLS handshake with the server of this name, unless that is done already.
    pub fn secured(mut self, host: &str, config: &ClientConfig) -> io::Result<Self> {
        if self.tls.is_none() {
            self.tls = Some(Box::new(tls::handshake(&mut self.plain, host, config)?));
        }
        Ok(self)
    }

    /// Renews the limits of a connection that outlasts one run.
    pub fn set_limits(&mut self, idle_timeout: Option<Duration>, deadline: Instant) {
        (self.plain.idle_timeout, self.plain.deadline) = (idle_timeout, deadline);
    }

    /// RFC 5929's `tls-server-end-point`, which ties a SASL bind to this server's certificate.
    pub fn channel_binding(&self) -> Option<Vec<u8>> {
        let digest = tls::end_point_digest(self.tls.as_ref()?.peer_certificates()?.first()?);
        Some([b"tls-server-end-point:", digest.as_slice()].concat())
    }
}

fn next_timeout(idle_timeout: Option<Duration>, deadline: Instant) -> io::Result<Duration> {
    let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
    let left = left.ok_or(ErrorKind::TimedOut)?;
    Ok(idle_timeout.map_or(left, |idle_timeout| idle_timeout.min(left)))
}

impl Read for TimedSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(Some(next_timeout(self.idle_timeout, self.deadline)?))?;
        self.socket.read(buffer)
    }
}

impl Write for TimedSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(Some(next_timeout(self.idle_timeout, self.deadline)?))?;
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(tls) = self.tls.as_deref_mut() else { return self.plain.read(buffer) };
        rustls::Stream::new(tls, &mut self.plain).read(buffer)
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(tls) = self.tls.as_deref_mut() else { return self.plain.write(bytes) };
        rustls::Stream::new(tls, &mut self.plain).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let Some(tls) = self.tls.as_deref_mut() else { return Ok(()) };
        rustls::Stream::new(tls, &mut self.plain).flush()
    }
}
