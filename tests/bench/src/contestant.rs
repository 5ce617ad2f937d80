//! Who is measured.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contestant {
    Ours,
    OursUnindexed,
    /// Our last release.
    Released,
    ReleasedUnindexed,
    Libnss,
    LibnssUnindexed,
    Files,
    Db,
    Sssd,
    Nscd,
    Floor,
}

use Contestant::*;

pub const CONTESTANTS: [Contestant; 11] = [
    Floor,
    Ours,
    OursUnindexed,
    Released,
    ReleasedUnindexed,
    Libnss,
    LibnssUnindexed,
    Files,
    Db,
    Sssd,
    Nscd,
];

/// The daemons have to be asked for every entry once before they are warm.
pub const MOST_USERS_OF_A_DAEMON: u32 = 1_000;

pub fn named(name: &str) -> Contestant {
    CONTESTANTS.into_iter().find(|contestant| format!("{contestant:?}") == name).unwrap()
}

impl Contestant {
    pub fn label(self) -> &'static str {
        match self {
            Ours => "ours",
            OursUnindexed => "ours, no index",
            Released => "last release",
            ReleasedUnindexed => "last release, no index",
            Libnss => "libnss-cache",
            LibnssUnindexed => "libnss-cache, no index",
            Files => "files",
            Db => "libnss-db",
            Sssd => "SSSD",
            Nscd => "nscd",
            Floor => "floor",
        }
    }

    /// Its name in `nsswitch.conf`. nscd stands in front of our module.
    pub fn service(self) -> &'static str {
        match self {
            Ours | OursUnindexed | Released | ReleasedUnindexed | Libnss | LibnssUnindexed
            | Nscd => "cache",
            Files => "files",
            Db => "db",
            Sssd => "sss",
            Floor => "floor",
        }
    }

    /// The last release does all that ours does, and is set up in the same way.
    pub fn role(self) -> Self {
        match self {
            Released => Ours,
            ReleasedUnindexed => OursUnindexed,
            other => other,
        }
    }

    pub fn is_daemon(self) -> bool {
        matches!(self, Sssd | Nscd)
    }

    /// Checks by a process's mappings that this contestant answered it, and no fallback did.
    pub fn assert_answered(self, mappings: &str) {
        let (mapped, unmapped) = match self {
            Ours | Released => (".cache.idx", None),
            OursUnindexed | ReleasedUnindexed | Libnss | LibnssUnindexed => {
                ("libnss_cache", Some(".cache.idx"))
            }
            Files => ("libc.so", Some("libnss_cache")),
            Db => ("libnss_db", None),
            Sssd => ("/var/lib/sss/mc/", None),
            Nscd => ("/nscd/", Some("libnss_cache")),
            Floor => ("libnss_floor", None),
        };
        assert!(mappings.contains(mapped), "{self:?} is not answering");
        assert!(
            unmapped.is_none_or(|name| !mappings.contains(name)),
            "{self:?} is not answering alone"
        );
    }
}
