//! Which version of a file this is, and whether to trust it.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{OFlag, open};
use nix::libc::{S_IFMT, S_IFREG, S_IROTH, S_IWOTH, S_IXOTH};
use nix::sys::stat::{FileStat, Mode, fstat, stat};
use nix::time::{ClockId, clock_gettime};
use nix::unistd::geteuid;

use crate::{Error, Place, Result};

const NANOS_PER_SECOND: i64 = 1_000_000_000;

/// This is twice the longest timer tick, which is the step of a kernel's file times.
pub(crate) const TICK: Duration = Duration::from_millis(20);

/// This is the same margin for a filesystem that keeps whole seconds only.
const COARSE_TICK: Duration = Duration::from_secs(2);

/// What `stat` says of a regular file. Times are nanoseconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub mtime: i64,
    pub ctime: i64,
    pub uid: u32,
    pub gid: u32,
    /// The permission bits.
    pub mode: u32,
}

impl Stamp {
    pub fn at(place: Place<'_>) -> Result<Self> {
        Self::new(&place.with_c_str(stat)?)
    }

    pub fn of_path(path: &Path) -> Result<Self> {
        Self::at(Place::file(path))
    }

    pub fn of(file: impl AsFd) -> Result<Self> {
        Self::new(&fstat(file)?)
    }

    /// Opens a file that [`Self::at`] has found regular: merely opening a device can act on it.
    /// The flags cover a FIFO or a terminal put in its place since.
    pub(crate) fn open(place: Place<'_>) -> Result<(OwnedFd, Self)> {
        let flags = OFlag::O_RDONLY | OFlag::O_CLOEXEC | OFlag::O_NONBLOCK | OFlag::O_NOCTTY;
        let file = place.with_c_str(|path| open(path, flags, Mode::empty()))?;
        let stamp = Self::of(&file)?;
        Ok((file, stamp))
    }

    #[allow(clippy::useless_conversion, reason = "the fields are narrower on 32-bit targets")]
    fn new(stat: &FileStat) -> Result<Self> {
        if stat.st_mode & S_IFMT != S_IFREG {
            return Err(Error::NotRegular);
        }
        Ok(Self {
            device: stat.st_dev.into(),
            inode: stat.st_ino.into(),
            size: stat.st_size.try_into().or(Err(Error::TooLarge))?,
            mtime: nanos(stat.st_mtime, stat.st_mtime_nsec),
            ctime: nanos(stat.st_ctime, stat.st_ctime_nsec),
            uid: stat.st_uid,
            gid: stat.st_gid,
            mode: stat.st_mode & 0o7777,
        })
    }

    pub fn check_trust(&self) -> Result<()> {
        if self.uid != 0 && self.uid != geteuid().as_raw() {
            Err(Error::WrongOwner(self.uid))
        } else if self.mode & S_IWOTH != 0 {
            Err(Error::WorldWritable)
        } else {
            Ok(())
        }
    }

    /// Whether any change from now on will show in the stamp. Within a tick of the last change,
    /// another can leave the same times.
    pub fn is_stable(&self) -> bool {
        let tick = if self.ctime % NANOS_PER_SECOND == 0 { COARSE_TICK } else { TICK };
        // A ctime in the future, after the clock was set back, is as good as one in the past.
        now(ClockId::CLOCK_REALTIME)
            .is_ok_and(|now| Duration::from_nanos(now.abs_diff(self.ctime)) > tick)
    }
}

/// Whether the file's mode, and those of the folders above it, let everyone read it.
pub fn is_world_readable(path: &Path) -> bool {
    let allows = |path: &Path, bit| stat(path).is_ok_and(|found| found.st_mode & bit != 0);
    path.canonicalize().is_ok_and(|path| {
        allows(&path, S_IROTH) && path.ancestors().skip(1).all(|folder| allows(folder, S_IXOTH))
    })
}

/// A clock's reading in nanoseconds. The standard library's clocks panic on failure.
#[inline]
pub(crate) fn now(clock: ClockId) -> Result<i64> {
    let time = clock_gettime(clock)?;
    Ok(nanos(time.tv_sec(), time.tv_nsec()))
}

fn nanos(seconds: impl Into<i64>, nanos: impl Into<i64>) -> i64 {
    seconds.into().wrapping_mul(NANOS_PER_SECOND).wrapping_add(nanos.into())
}
