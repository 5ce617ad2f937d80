//! Why a user is disabled. The ledger keeps the words, and a later run finds the reason by them.

use super::directory::{Reason, ShownLocks};
use super::locks::{LOCKS, SENSELESS};

pub const BY_FILTER: Reason = "ldap_disabled_filter matches the entry";
pub const INACTIVE: Reason = "active is not true";
pub const NOT_ENABLED: Reason = "Entra ID has disabled or deleted the account";
pub const HIDDEN: Reason = "the bind account is not shown its lock";
pub const AS_BEFORE: Reason = "it was when its directory was last read";

pub const HAS_LEFT: Reason = "the entry has gone";

pub const ALLOW_HIDDEN: &str = "ldap_allow_missing_account_control";

/// The bit of `nsAccountLock`, which is the first of the locks.
pub const SHOWS_ACCOUNT_LOCK: ShownLocks = 1;

pub const ACCOUNT_ENABLED: &str = "accountEnabled";

/// The bit of SCIM's `active`, and of Entra ID's `accountEnabled`.
pub const SHOWS_ACTIVE: ShownLocks = 1 << 15;

pub fn known(why: &str) -> Reason {
    let all = LOCKS.iter().map(|lock| lock.why).chain([
        BY_FILTER,
        INACTIVE,
        NOT_ENABLED,
        SENSELESS,
        HIDDEN,
    ]);
    all.into_iter().find(|it| *it == why).unwrap_or(AS_BEFORE)
}

/// Whether the reason is a value in the entry itself, so that it cannot end unless that changes.
pub fn is_an_attribute(why: Reason) -> bool {
    LOCKS.iter().any(|lock| lock.why == why)
}

/// Whether an entry that is not disabled any more says so, rather than merely lack the attribute.
pub fn is_ended_by(why: Reason, shown: ShownLocks) -> bool {
    match LOCKS.iter().position(|lock| lock.why == why) {
        Some(at) => shown & 1 << at != 0,
        None => why == HIDDEN || (why != BY_FILTER && shown != 0),
    }
}
