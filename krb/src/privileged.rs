//! Calling from a port that only root can have.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::process;
use std::time::Duration;

use nix::errno::Errno;
use nix::sys::socket::{self, AddressFamily, SockFlag, SockType, SockaddrStorage, sockopt};

/// They lie above those of the usual services.
pub const PORTS: Range<u16> = 665..1024;

pub fn connect(to: &SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let (family, any): (_, IpAddr) = match to {
        SocketAddr::V4(_) => (AddressFamily::Inet, Ipv4Addr::UNSPECIFIED.into()),
        SocketAddr::V6(_) => (AddressFamily::Inet6, Ipv6Addr::UNSPECIFIED.into()),
    };
    for port in PORTS.cycle().skip(process::id() as usize % PORTS.len()).take(PORTS.len()) {
        let stream = TcpStream::from(socket::socket(
            family,
            SockType::Stream,
            SockFlag::SOCK_CLOEXEC,
            None,
        )?);
        socket::setsockopt(&stream, sockopt::ReuseAddr, &true)?;
        // On Linux it limits `connect` too.
        stream.set_write_timeout(Some(timeout))?;
        let [from, to] = [SocketAddr::new(any, port), *to].map(SockaddrStorage::from);
        match socket::bind(stream.as_raw_fd(), &from)
            .and_then(|()| socket::connect(stream.as_raw_fd(), &to))
        {
            Err(Errno::EADDRINUSE | Errno::EADDRNOTAVAIL) => {}
            Err(Errno::EINPROGRESS) => return Err(io::ErrorKind::TimedOut.into()),
            connected => return Ok(connected.map(|()| stream)?),
        }
    }
    Err(io::Error::other("no port below 1024 is free"))
}
