//! nsscache's lock: a pid file under `lockf`, so that the two never write at once.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::{fmt, process};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_WRLCK, O_NOFOLLOW, SEEK_SET, flock};

const DEFAULT: &str = "/var/run/nsscache";

#[derive(Debug)]
pub struct Locked;

impl fmt::Display for Locked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("another sync holds the lock")
    }
}

impl std::error::Error for Locked {}

/// The lock lasts as long as the file is open.
pub fn take(path: Option<&str>) -> Result<File> {
    let path = path.unwrap_or(DEFAULT);
    let locked = || -> Result<File> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .custom_flags(O_NOFOLLOW)
            .open(path)?;
        let whole =
            flock { l_type: F_WRLCK as _, l_whence: SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };
        match fcntl(&file, FcntlArg::F_SETLK(&whole)) {
            Err(Errno::EAGAIN | Errno::EACCES) => return Err(Locked.into()),
            taken => taken?,
        };
        // The pid is a courtesy. A full disk is reported by the writes that matter.
        let _ = file.set_len(0).and_then(|()| writeln!(file, "{}", process::id()));
        Ok(file)
    };
    locked().with_context(|| format!("lockfile {path}"))
}
