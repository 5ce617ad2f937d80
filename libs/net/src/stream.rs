//! A connection, with or without TLS, on which no call outlasts a deadline.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustls::{ClientConnection, StreamOwned};

use crate::tls::{self, ClientConfig};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Stream(Layer);

enum Layer {
    Plain(Timed),
    Tls(Box<StreamOwned<ClientConnection, Timed>>),
}

struct Timed {
    socket: Socket,
    /// How long the other side may be silent.
    patience: Option<Duration>,
    deadline: Instant,
}

enum Socket {
    Tcp(TcpStream),
    Unix(UnixStream),
}

impl Stream {
    pub fn tcp(
        host: &str,
        port: u16,
        patience: Option<Duration>,
        deadline: Instant,
    ) -> io::Result<Self> {
        let mut failure = io::Error::other("the name has no address");
        for address in (host, port).to_socket_addrs()? {
            match TcpStream::connect_timeout(
                &address,
                wait(patience, deadline)?.min(CONNECT_TIMEOUT),
            ) {
                Ok(socket) => {
                    socket.set_nodelay(true)?;
                    return Ok(Self(Layer::Plain(Timed {
                        socket: Socket::Tcp(socket),
                        patience,
                        deadline,
                    })));
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    pub fn unix(path: &Path, patience: Option<Duration>, deadline: Instant) -> io::Result<Self> {
        Ok(Self(Layer::Plain(Timed {
            socket: Socket::Unix(UnixStream::connect(path)?),
            patience,
            deadline,
        })))
    }

    /// Goes through the handshake with the server of this name.
    pub fn secured(self, host: &str, config: &ClientConfig) -> io::Result<Self> {
        let Layer::Plain(plain) = self.0 else { return Ok(self) };
        Ok(Self(Layer::Tls(Box::new(tls::handshake(plain, host, config)?))))
    }

    /// For a connection that outlasts one run.
    pub fn set_limits(&mut self, patience: Option<Duration>, deadline: Instant) {
        let timed = match &mut self.0 {
            Layer::Plain(timed) => timed,
            Layer::Tls(stream) => &mut stream.sock,
        };
        (timed.patience, timed.deadline) = (patience, deadline);
    }

    /// RFC 5929's `tls-server-end-point`, which ties a SASL bind to this server's certificate.
    pub fn channel_binding(&self) -> Option<Vec<u8>> {
        let Layer::Tls(stream) = &self.0 else { return None };
        let digest = tls::end_point_digest(stream.conn.peer_certificates()?.first()?);
        Some([b"tls-server-end-point:", digest.as_slice()].concat())
    }
}

fn wait(patience: Option<Duration>, deadline: Instant) -> io::Result<Duration> {
    let left = deadline.checked_duration_since(Instant::now()).filter(|left| !left.is_zero());
    left.map(|left| patience.map_or(left, |patience| patience.min(left)))
        .ok_or(ErrorKind::TimedOut.into())
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wait = Some(wait(self.patience, self.deadline)?);
        match &mut self.socket {
            Socket::Tcp(socket) => socket.set_read_timeout(wait).and_then(|()| socket.read(buffer)),
            Socket::Unix(socket) => {
                socket.set_read_timeout(wait).and_then(|()| socket.read(buffer))
            }
        }
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let wait = Some(wait(self.patience, self.deadline)?);
        match &mut self.socket {
            Socket::Tcp(socket) => {
                socket.set_write_timeout(wait).and_then(|()| socket.write(bytes))
            }
            Socket::Unix(socket) => {
                socket.set_write_timeout(wait).and_then(|()| socket.write(bytes))
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match &mut self.0 {
            Layer::Plain(stream) => stream.read(buffer),
            Layer::Tls(stream) => stream.read(buffer),
        }
    }
}

impl Write for Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.0 {
            Layer::Plain(stream) => stream.write(bytes),
            Layer::Tls(stream) => stream.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        match &mut self.0 {
            Layer::Plain(stream) => stream.flush(),
            Layer::Tls(stream) => stream.flush(),
        }
    }
}
