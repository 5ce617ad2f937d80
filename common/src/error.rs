//! Why a whole map could not be read. Errors own no memory, so making one cannot fail.

use std::collections::TryReserveError;
use std::fmt;

use nix::errno::Errno;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    Missing,
    NotRegular,
    WrongOwner(u32),
    WorldWritable,
    TooLarge,
    Utf16,
    /// The file changed while it was being read.
    Changing,
    System(Errno),
}

impl Error {
    pub const OUT_OF_MEMORY: Self = Self::System(Errno::ENOMEM);

    /// Whether the same call may work a moment later, with nobody repairing anything.
    pub fn is_transient(self) -> bool {
        use Errno::*;
        match self {
            Self::Changing => true,
            // Lasting causes are the ones listed, so an unforeseen fault never means "no such user".
            Self::System(errno) => !matches!(
                errno,
                EACCES
                    | EPERM
                    | ELOOP
                    | ENAMETOOLONG
                    | ENXIO
                    | ENODEV
                    | EISDIR
                    | EOVERFLOW
                    | EINVAL
            ),
            Self::Missing
            | Self::NotRegular
            | Self::WrongOwner(_)
            | Self::WorldWritable
            | Self::TooLarge
            | Self::Utf16 => false,
        }
    }
}

impl From<Errno> for Error {
    fn from(errno: Errno) -> Self {
        let is_missing = matches!(errno, Errno::ENOENT | Errno::ENOTDIR);
        if is_missing { Self::Missing } else { Self::System(errno) }
    }
}

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::OUT_OF_MEMORY
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Missing => f.write_str("no such file"),
            Self::NotRegular => f.write_str("not a regular file"),
            Self::WrongOwner(uid) => {
                write!(f, "not trusted: its owner, uid {uid}, is neither root nor the reading user")
            }
            Self::WorldWritable => f.write_str("not trusted: it is world-writable"),
            Self::TooLarge => f.write_str("larger than the limit of 4 GiB"),
            Self::Utf16 => f.write_str("encoded as UTF-16; save it as UTF-8"),
            Self::Changing => f.write_str("it kept changing while it was read"),
            Self::System(errno) => f.write_str(errno.desc()),
        }
    }
}

impl std::error::Error for Error {}
