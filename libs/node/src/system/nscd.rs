//! nscd, which answers before any module and keeps its answers for up to an hour.

use std::os::fd::{AsRawFd, OwnedFd};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::sys::socket::sockopt::PeerCredentials;
use nix::sys::socket::{
    AddressFamily, MsgFlags, SockFlag, SockType, UnixAddr, connect, getsockopt, send, socket,
};
use nsscache_common::Map;

use super::programs::{self, command, output_of};

/// The version of nscd's protocol, and the number of its request to forget a map.
pub const VERSION: u32 = 2;
pub const INVALIDATE: u32 = 10;

const SOCKET: &str = "/var/run/nscd/socket";

/// `serve-nscd` does not count, since it keeps nothing.
pub fn is_running() -> bool {
    let is_ours = |socket: &OwnedFd| {
        let name = |pid| std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
        getsockopt(socket, PeerCredentials).is_ok_and(|peer| name(peer.pid()) == b"nsscachectl\n")
    };
    connected().map_or_else(|errno| errno == Errno::EAGAIN, |socket| !is_ours(&socket))
}

/// Makes a running nscd forget `map`, if it is one that nscd keeps.
pub fn flush(map: Map) -> Result<()> {
    if !map.about().is_basic || !is_running() {
        return Ok(());
    }
    if programs::find("nscd").is_some() {
        return output_of(command("nscd").args(["--invalidate", map.name()]))
            .map(drop)
            .context("flushing nscd");
    }
    // The listener is nsncd, which keeps nothing, or the nscd of a container's host. Neither owes
    // us an answer.
    let head = [VERSION, INVALIDATE, map.name().len() as u32 + 1].map(u32::to_ne_bytes);
    let request = [head.as_flattened(), map.name().as_bytes(), b"\0"].concat();
    let _ =
        connected().and_then(|socket| send(socket.as_raw_fd(), &request, MsgFlags::MSG_NOSIGNAL));
    Ok(())
}

fn connected() -> nix::Result<OwnedFd> {
    let flags = SockFlag::SOCK_NONBLOCK | SockFlag::SOCK_CLOEXEC;
    let socket = socket(AddressFamily::Unix, SockType::Stream, flags, None)?;
    connect(socket.as_raw_fd(), &UnixAddr::new(SOCKET)?).map(|()| socket)
}
