//! The locks that keep two writers apart. Each lasts as long as its file is open.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{process, thread};

use anyhow::{Context, Result, bail};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, fcntl};
use nix::libc::{F_RDLCK, F_UNLCK, F_WRLCK, SEEK_SET, flock};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use nsscache_common::{lock_file, shown};

use crate::fs::create_folder;

pub(crate) const PULL: &str = ".nsscache-pull-lock";
pub(crate) const POLICY: &str = ".nsscache-policy-lock";
pub(crate) const DERIVED: &str = ".nsscache-derived-lock";
pub(crate) const SESSIONS: &str = ".nsscache-sessions-lock";
pub(crate) const SLURM: &str = "slurm.lock";
const DEFAULT_PID_FILE: &str = "/var/run/nsscache";
const ACCOUNTS_LOCK: &str = "/etc/.pwd.lock";

const WHOLE: flock =
    flock { l_type: F_WRLCK as _, l_whence: SEEK_SET as _, l_start: 0, l_len: 0, l_pid: 0 };

/// How long a holder gets to finish its writing and end.
const STOP_LIMIT: Duration = Duration::from_secs(30);

/// shadow's tools wait this long for the lock of the account files.
const ACCOUNTS_LIMIT: Duration = Duration::from_secs(15);

#[derive(Debug, thiserror::Error)]
#[error("another sync holds the lock")]
pub struct Locked;

/// Takes nsscache's own lock, a pid file under `lockf`, so that the two never write at once.
pub fn take_pid_file(path: Option<&str>, by_force: bool) -> Result<File> {
    let path = path.unwrap_or(DEFAULT_PID_FILE);
    let locked = || -> Result<File> {
        let mut file = lock_file::open(Path::new(path))?;
        // No run takes a lock for reading, but any user may who can read a file that nsscache has left.
        let is_open_to_all = file.metadata()?.mode() & 0o002 != 0;
        if lock_on(&file)?.is_some_and(|it| i32::from(it.l_type) == F_RDLCK || is_open_to_all) {
            file = lock_file::replace(Path::new(path), &file)?;
        }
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

/// The lock that another process holds.
fn lock_on(file: &File) -> Result<Option<flock>> {
    let mut found = WHOLE;
    fcntl(file, FcntlArg::F_GETLK(&mut found))?;
    Ok((i32::from(found.l_type) != F_UNLCK).then_some(found))
}

/// Asks the kernel who holds the lock, since the pid in the file may be another process's by now.
fn stop_holder(file: &File) -> Result<()> {
    // The pid is not positive for a holder in another container.
    let holder = || anyhow::Ok(lock_on(file)?.map(|it| it.l_pid).filter(|&pid| pid > 0));
    let (Some(pid), start) = (holder()?, Instant::now()) else { return Ok(()) };
    kill(Pid::from_raw(pid), Signal::SIGTERM)
        .or_else(|errno| if errno == Errno::ESRCH { Ok(()) } else { Err(errno) })?;
    while holder()? == Some(pid) && start.elapsed() < STOP_LIMIT {
        thread::sleep(Duration::from_millis(20));
    }
    Ok(())
}

/// Takes the lock of `lckpwdf`, which useradd and usermod hold while they write.
pub(crate) fn account_files() -> Result<File> {
    let start = Instant::now();
    while start.elapsed() < ACCOUNTS_LIMIT {
        match take_pid_file(Some(ACCOUNTS_LOCK), false) {
            Err(error) if error.is::<Locked>() => thread::sleep(Duration::from_millis(50)),
            taken => return taken,
        }
    }
    bail!("another program keeps {ACCOUNTS_LOCK}")
}

/// Waits for one of our own locks in `folder`.
pub(crate) fn wait_for(folder: &Path, name: &str) -> Result<File> {
    create_folder(folder)?;
    let path = folder.join(name);
    let file = lock_file::open_private(&path).and_then(|file| file.lock().map(|()| file));
    file.with_context(|| shown(&path))
}
