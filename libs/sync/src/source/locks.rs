//! The attributes by which directories lock an account or let it expire.

use time::{Date, Month, Time, UtcOffset};

use self::Meaning::{Hours, Locked, Open, OpenFrom, OpenUntil};
use super::directory::{Reason, ShownLocks, integer};

pub const DAY: i64 = 86_400;

pub const SENSELESS: Reason = "a lock or expiry attribute has a value that makes no sense";

pub const ACCOUNT_LOCK: &str = "nsAccountLock";
pub const ACCOUNT_CONTROL: &str = "userAccountControl";
pub const ACCOUNT_EXPIRES: &str = "accountExpires";

const LOGON_HOURS: &str = "logonHours";

const HOUR: i64 = 3600;
const HOURS_A_WEEK: i64 = 168;

/// What a value says.
enum Meaning {
    Open,
    Locked,
    /// Times are in seconds since 1970.
    OpenUntil(i64),
    OpenFrom(i64),
    /// A bit for each hour of the week in UTC, from Sunday on and from each byte's lowest.
    Hours([u8; 21]),
}

pub struct Lock {
    pub attribute: &'static str,
    /// What the operator is told when it locks an account.
    pub why: Reason,
    /// It gives `None` for a value that makes no sense.
    read: fn(&[u8]) -> Option<Meaning>,
}

pub const LOCKS: [Lock; 14] = [
    Lock { attribute: ACCOUNT_LOCK, why: "nsAccountLock is true", read: switch },
    Lock { attribute: "loginDisabled", why: "loginDisabled is true", read: switch },
    Lock { attribute: "krbPrincipalExpiration", why: "krbPrincipalExpiration is past", read: end },
    Lock { attribute: "loginExpirationTime", why: "loginExpirationTime is past", read: end },
    Lock { attribute: "pwdEndTime", why: "pwdEndTime is past", read: end },
    Lock {
        attribute: "pwdStartTime",
        why: "pwdStartTime is still to come",
        read: |value| generalized_time(value).map(OpenFrom),
    },
    Lock {
        attribute: "pwdAccountLockedTime",
        why: "pwdAccountLockedTime is an administrator's lock",
        // Any other time is a lockout after wrong passwords, which a stranger can cause.
        read: |value| Some(if value.starts_with(b"0000") { Locked } else { Open }),
    },
    Lock {
        attribute: ACCOUNT_CONTROL,
        why: "userAccountControl says disabled",
        read: |value| Some(if integer(value)? & 0x2 == 0 { Open } else { Locked }),
    },
    Lock {
        attribute: ACCOUNT_EXPIRES,
        why: "accountExpires is past",
        read: |value| Some(windows_time(integer(value)?).map_or(Open, OpenUntil)),
    },
    Lock {
        attribute: LOGON_HOURS,
        why: "logonHours lacks this hour",
        read: |value| value.try_into().ok().map(Hours),
    },
    Lock { attribute: "accountStatus", why: "accountStatus says inactive", read: status },
    Lock {
        attribute: "ak-active",
        why: "ak-active is false",
        read: |value| Some(if matches!(switch(value)?, Locked) { Open } else { Locked }),
    },
    Lock {
        attribute: "organizationalStatus",
        why: "organizationalStatus says suspended, deprovisioned or staged",
        // Okta's words. Elsewhere the attribute says such things as `student`.
        read: |value| Some(locked_by(value, &["suspended", "deprovisioned", "staged"])),
    },
    Lock { attribute: "suspended", why: "suspended is true", read: switch },
];

#[derive(Debug, Default, PartialEq)]
pub struct LockState {
    pub disabled: Option<Reason>,
    pub shown: ShownLocks,
    /// The day from which the account will be expired.
    pub expires: Option<i32>,
    /// When time alone will change this, in seconds since 1970.
    pub changes_at: Option<i64>,
}

/// `values` gives those of the lock at a position in [`LOCKS`], and `now` is in seconds since 1970.
pub fn state<'a, V: Iterator<Item = &'a [u8]>>(values: impl Fn(usize) -> V, now: i64) -> LockState {
    let mut state = LockState::default();
    for (at, Lock { attribute, why, read }) in LOCKS.iter().enumerate() {
        for value in values(at) {
            state.shown |= 1 << at;
            let why = match read(if *attribute == LOGON_HOURS { value } else { value.trim_ascii() })
            {
                None => SENSELESS,
                Some(Locked) => why,
                Some(OpenFrom(start)) if now < start => {
                    state.changes_at = state.changes_at.into_iter().chain([start]).min();
                    why
                }
                Some(OpenUntil(end)) if end <= now => why,
                Some(OpenUntil(end)) => {
                    // The day is rounded up, since a sync disables her at the exact time.
                    let day = i32::try_from((end + DAY - 1) / DAY).ok();
                    state.expires = state.expires.into_iter().chain(day).min();
                    state.changes_at = state.changes_at.into_iter().chain([end]).min();
                    continue;
                }
                Some(Hours(bits)) => {
                    let (hour, is_open) = (now / HOUR, has_hour(&bits, now / HOUR));
                    let next =
                        (hour..hour + HOURS_A_WEEK).find(|&it| has_hour(&bits, it) != is_open);
                    state.changes_at =
                        state.changes_at.into_iter().chain(next.map(|it| it * HOUR)).min();
                    if is_open {
                        continue;
                    }
                    why
                }
                Some(Open | OpenFrom(_)) => continue,
            };
            state.disabled.get_or_insert(why);
        }
    }
    state
}

/// Converts ticks of 100 ns since 1601, in which the least and the greatest mean "never".
pub fn windows_time(ticks: i64) -> Option<i64> {
    (1..i64::MAX).contains(&ticks).then(|| ticks / 10_000_000 - 11_644_473_600)
}

fn switch(value: &[u8]) -> Option<Meaning> {
    match &value.to_ascii_lowercase()[..] {
        b"true" | b"yes" | b"1" => Some(Locked),
        b"false" | b"no" | b"0" => Some(Open),
        _ => None,
    }
}

/// GLAuth's and qmail's words. Other schemas give the attribute values that are about mail alone.
fn status(value: &[u8]) -> Option<Meaning> {
    Some(locked_by(value, &["inactive", "disabled", "locked", "suspended", "deleted"]))
}

fn locked_by(value: &[u8], words: &[&str]) -> Meaning {
    if words.iter().any(|it| value.eq_ignore_ascii_case(it.as_bytes())) { Locked } else { Open }
}

/// `hour` counts from 1970, which began on a Thursday.
fn has_hour(bits: &[u8; 21], hour: i64) -> bool {
    let at = (hour + 4 * 24).rem_euclid(HOURS_A_WEEK) as usize;
    bits[at / 8] >> (at % 8) & 1 == 1
}

fn end(value: &[u8]) -> Option<Meaning> {
    // Kerberos writes "never" as the first second of 1970.
    generalized_time(value).map(|end| if end == 0 { Open } else { OpenUntil(end) })
}

/// RFC 4517: the minutes and seconds may be left out, and a fraction is too small to matter.
pub fn generalized_time(value: &[u8]) -> Option<i64> {
    let text = str::from_utf8(value).ok()?;
    let (local, zone) = text.split_at(text.find(['Z', '+', '-'])?);
    let digits = local.split(['.', ',']).next().filter(|it| matches!(it.len(), 10 | 12 | 14))?;
    let pair = |text: &str, at: usize| {
        if at < text.len() { text.get(at..at + 2)?.parse().ok() } else { Some(0_u8) }
    };
    let year = digits.get(..4)?.parse().ok()?;
    let [month, day, hour, minute, second] = [4, 6, 8, 10, 12].map(|at| pair(digits, at));
    let date = Date::from_calendar_date(year, Month::try_from(month?).ok()?, day?).ok()?;
    let time = Time::from_hms(hour?, minute?, second?.min(59)).ok()?;
    let sign = if zone.starts_with('-') { -1 } else { 1 };
    let [hours, minutes] = [1, 3].map(|at| Some(sign * i8::try_from(pair(zone, at)?).ok()?));
    let offset = UtcOffset::from_hms(hours?, minutes?, 0).ok()?;
    Some(date.with_time(time).assume_offset(offset).unix_timestamp())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Noon on 2 January 1970.
    const NOW: i64 = DAY + DAY / 2;

    #[test]
    fn each_lock_is_read_and_a_value_that_makes_no_sense_locks_the_account() {
        for (attribute, value, is_disabled, expires) in [
            ("nsAccountLock", "TRUE", true, None),
            ("nsAccountLock", "false", false, None),
            ("nsAccountLock", "perhaps", true, None),
            ("loginDisabled", "true", true, None),
            ("krbPrincipalExpiration", "19700102120000Z", true, None),
            ("krbPrincipalExpiration", "19700102120001Z", false, Some(2)),
            ("krbPrincipalExpiration", "19700101000000Z", false, None),
            ("loginExpirationTime", "197001021330+0200", true, None),
            ("loginExpirationTime", "1970010211.5-0130", false, Some(2)),
            ("pwdEndTime", "000001010000Z", true, None),
            ("pwdEndTime", "19701302120000Z", true, None),
            ("pwdEndTime", "tomorrow", true, None),
            ("pwdStartTime", "19700103000000Z", true, None),
            ("pwdStartTime", "19700102000000Z", false, None),
            ("pwdAccountLockedTime", "000001010000Z", true, None),
            ("pwdAccountLockedTime", "00000101000000Z", true, None),
            ("pwdAccountLockedTime", "19700102115959Z", false, None),
            ("userAccountControl", "514", true, None),
            ("userAccountControl", "528", false, None),
            ("accountStatus", "Inactive", true, None),
            ("accountStatus", "active", false, None),
            ("accountStatus", "noaccess", false, None),
            ("ak-active", "FALSE", true, None),
            ("ak-active", "TRUE", false, None),
            ("organizationalStatus", "SUSPENDED", true, None),
            ("organizationalStatus", "DEPROVISIONED", true, None),
            ("organizationalStatus", "STAGED", true, None),
            ("organizationalStatus", "LOCKED_OUT", false, None),
            ("organizationalStatus", "PROVISIONED", false, None),
            ("organizationalStatus", "student", false, None),
            ("suspended", "true", true, None),
            ("suspended", "false", false, None),
            ("logonHours", "too short", true, None),
            ("accountExpires", "0", false, None),
            ("accountExpires", "116444736000000001", true, None),
        ] {
            let values = |at: usize| {
                (LOCKS[at].attribute == attribute).then_some(value.as_bytes()).into_iter()
            };
            let found = state(values, NOW);
            assert_eq!(
                (found.disabled.is_some(), found.expires),
                (is_disabled, expires),
                "{value}"
            );
        }
    }

    #[test]
    fn logon_hours_open_the_account_in_their_hours_alone() {
        let with = |bits: [u8; 21]| {
            let LockState { disabled, changes_at, .. } = state(
                |at| (LOCKS[at].attribute == LOGON_HOURS).then_some(&bits[..]).into_iter(),
                NOW,
            );
            (disabled.is_some(), changes_at)
        };
        assert_eq!([with([0xff; 21]), with([0; 21])], [(false, None), (true, None)]);
        // Friday's hours from 12 to 14, and from 13 to 14.
        let of_friday = |byte| std::array::from_fn(|at| if at == 16 { byte } else { 0 });
        assert_eq!(with(of_friday(0b11_0000)), (false, Some(NOW + 2 * HOUR)));
        assert_eq!(with(of_friday(0b10_0000)), (true, Some(NOW + HOUR)));
    }
}
