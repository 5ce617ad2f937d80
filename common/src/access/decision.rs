//! The one decision, and the table of what each door checks.

use std::time::SystemTime;

use super::checks::{self, Check};
use super::facts::Facts;
use super::request::Scope::{self, All, Cached, NonLocal, Off};
use super::request::{Request, User};
use super::verdict::{Admission, Permission, Refusal};

/// A way in. The doors are the columns of the table, in this order.
#[derive(Clone, Copy, Debug)]
pub enum Door {
    /// An SSH login with a key from the directory.
    Key,
    /// Any SSH login, as sshd's PAM stack checks it. su, sudo and cron ask nothing.
    Login,
    /// The webhook and the proxy of `nsscache-kube`.
    Kubectl,
    /// The keeper of Kerberos tickets.
    Ticket,
}

/// The checks in the order in which they run, and whom each one refuses at each door. A check that
/// cannot read a fact refuses the same users.
///
/// Two things differ in the facts instead. `nsscache-kube` gets only the rules that deny, and
/// `max_age`. It and the keeper find the deny lists by [`super::folders_for_services`].
#[rustfmt::skip]
const CHECKS: [(Check, [Scope; 4]); 16] = [
    //                            Key       Login     Kubectl Ticket
    (checks::clash,              [All,      Off,      Off,    Off]),
    (checks::local_name,         [Off,      Off,      All,    Off]),
    (checks::not_in_cache,       [Off,      Off,      All,    All]),
    (checks::guest_is_shut_out,  [Off,      Off,      All,    Off]),
    (checks::uid_of_root,        [Off,      Off,      All,    Off]),
    (checks::disabled,           [Off,      Off,      Cached, All]),
    (checks::no_group_map,       [Off,      Off,      All,    Off]),
    (checks::denied_by_hand,     [NonLocal, NonLocal, All,    All]),
    (checks::unreadable_rules,   [NonLocal, NonLocal, All,    Off]),
    (checks::denied_by_rule,     [NonLocal, NonLocal, All,    Off]),
    (checks::denied_local_group, [Off,      Off,      All,    Off]),
    (checks::unknown_netgroup,   [NonLocal, NonLocal, Off,    Off]),
    (checks::denied_netgroup,    [NonLocal, NonLocal, All,    Off]),
    (checks::past_max_age,       [Cached,   Cached,   All,    Off]),
    (checks::host_attribute,     [Cached,   Cached,   Off,    Off]),
    (checks::not_allowed,        [NonLocal, NonLocal, Off,    Off]),
];

/// Whose groups in the cache, and whose in `/etc/group`, count for every rule that names a group.
#[rustfmt::skip]
const GROUPS: [[Scope; 4]; 2] = [
    /* group.cache */            [All,      All,      Cached, Off],
    /* /etc/group */             [All,      All,      Off,    Off],
];

pub fn decide<'a>(
    user: User<'_>,
    door: Door,
    now: SystemTime,
    facts: &'a dyn Facts,
) -> Result<Admission<'a>, Refusal<'a>> {
    let at_door = |row: [Scope; 4]| match (door, row) {
        (Door::Key, [scope, ..])
        | (Door::Login, [_, scope, ..])
        | (Door::Kubectl, [.., scope, _])
        | (Door::Ticket, [.., scope]) => scope,
    };
    let request = Request::new(user, now, facts, GROUPS.map(at_door));
    for (check, row) in CHECKS {
        let scope = at_door(row);
        let run = || if request.is_in(scope)? { check(&request) } else { Ok(None) };
        match run() {
            Ok(None) => {}
            Ok(Some(permission)) => return Ok(request.admit(permission)),
            Err(_) if scope != All && facts.is_local(request.user.name) => {
                return Ok(request.admit(Permission::LocalAccount));
            }
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(request.admit(Permission::NotLimited))
}
