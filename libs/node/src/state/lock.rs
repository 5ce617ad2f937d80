//! nsscache's lock: a pid file under `lockf`, so that the two never write at once.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fmt, process, thread};

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_UNLCK, F_WRLCK, O_NOFOLLOW, SEEK_SET, flock};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nsscache_common::shown;

const DEFAULT: &str = "/var/run/nsscache";

const WHOLE: flock =
    flock { l_type: F_WRLCK as _, l_whence: SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };

/// How long a holder gets to finish its writing and end.
const STOP_LIMIT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub struct Locked;

impl fmt::Display for Locked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("another sync holds the lock")
    }
}

impl std::error::Error for Locked {}

/// The lock lasts as long as the file is open.
pub fn take_pid_file(path: Option<&str>, by_force: bool) -> Result<File> {
    let path = path.unwrap_or(DEFAULT);
    let locked = || -> Result<File> {
        let mut file = File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .custom_flags(O_NOFOLLOW)
            .open(path)?;
        if by_force {
            stop_holder(&file)?;
        }
        match fcntl(&file, FcntlArg::F_SETLK(&WHOLE)) {
            Err(Errno::EAGAIN | Errno::EACCES) => return Err(Locked.into()),
            taken => taken?,
        };
        // The pid is a courtesy. A full disk is reported by the writes that matter.
        let _ = file.set_len(0).and_then(|()| writeln!(file, "{}", process::id()));
        Ok(file)
    };
    locked().with_context(|| format!("lockfile {path}"))
}

/// The kernel says who that is. The pid in the file may be another process's by now.
fn stop_holder(file: &File) -> Result<()> {
    let holder = || -> Result<_> {
        let mut found = WHOLE;
        fcntl(file, FcntlArg::F_GETLK(&mut found))?;
        // It is not positive for a holder in another container.
        Ok(Some(found.l_pid).filter(|&pid| i32::from(found.l_type) != F_UNLCK && pid > 0))
    };
    let (Some(pid), start) = (holder()?, Instant::now()) else { return Ok(()) };
    kill(Pid::from_raw(pid), Signal::SIGTERM)
        .or_else(|errno| if errno == Errno::ESRCH { Ok(()) } else { Err(errno) })?;
    while holder()? == Some(pid) && start.elapsed() < STOP_LIMIT {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Waits for a lock of our own, which lasts as long as the file is open. Only its owner can open
/// it, or any user could hold up a revocation.
pub fn wait_for(path: &Path) -> Result<File> {
    let file =
        File::options().append(true).create(true).mode(0o600).custom_flags(O_NOFOLLOW).open(path);
    file.and_then(|file| file.lock().map(|()| file)).with_context(|| shown(path))
}
