//! nscd, which answers before any module and keeps its answers for up to an hour.

use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use nsscache_common::Map;

use super::programs::{command, output_of};

const SOCKET: &str = "/var/run/nscd/socket";

pub fn is_running() -> bool {
    UnixStream::connect(SOCKET).is_ok()
}

/// Makes a running nscd forget `map`, if it is one that nscd keeps.
pub fn flush(map: Map) -> Result<()> {
    if map.about().is_basic && is_running() {
        output_of(command("nscd").args(["--invalidate", map.name()])).context("flushing nscd")?;
    }
    Ok(())
}
