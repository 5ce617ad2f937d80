//! The one decision, and the table of what each door checks.

use std::time::SystemTime;

use super::checks::{self, Check};
use super::facts::Facts;
use super::request::{Request, User};
use super::verdict::{Admission, Permission, Refusal};

/// A way in. The doors are the columns of the table, in this order.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Door {
    /// An SSH login with a key from the directory.
    Key,
    /// Any SSH login, as sshd's PAM stack checks it.
    Login,
    /// su, sudo, cron, at and the console, as PAM checks them.
    Command,
    /// The webhook and the proxy of `nsscache-kube`.
    Kubectl,
    /// The keeper of Kerberos tickets.
    Ticket,
    /// `nsscache-ssh-ca`. Each node decides again at the login.
    Certificate,
    /// Slurm's queue.
    Job,
    /// What she has open already. Only what is known against her herself closes it.
    Session,
}

impl Door {
    /// Those at which a login or a credential is asked for.
    pub const ALL: [Self; 5] = [Self::Key, Self::Login, Self::Command, Self::Kubectl, Self::Ticket];

    /// The PAM services that keep a door, but for those that switch users. sshd's is the first.
    pub const SERVICES: [&str; 11] = [
        "sshd",
        "login",
        "cron",
        "crond",
        "atd",
        "polkit-1",
        "cockpit",
        "gdm-password",
        "lightdm",
        "sddm",
        "xrdp-sesman",
    ];

    /// With these, PAM's user can be another than the one who asks.
    pub const SWITCHING_SERVICES: [&str; 4] = ["su", "su-l", "sudo", "sudo-i"];

    /// A service that we do not know may be an sshd under another name.
    pub fn of_service(service: &[u8]) -> Self {
        let mut others = Self::SERVICES.iter().skip(1).chain(&Self::SWITCHING_SERVICES);
        if others.any(|it| it.as_bytes() == service) { Self::Command } else { Self::Login }
    }
}

const ON: bool = true;
const __: bool = false;

/// The checks in the order in which they run, and the doors at which each does. A check that cannot
/// read a fact refuses.
#[rustfmt::skip]
const CHECKS: [(Check, [bool; Door::Session as usize + 1]); 18] = [
    //                            Key Login Command Kubectl Ticket Certificate Job Session
    (checks::local_account,      [__, ON,   ON,     __,     __,    __,         ON, ON]),
    (checks::clash_of_user,      [ON, ON,   ON,     ON,     ON,    ON,         ON, __]),
    (checks::shut_out,           [ON, ON,   ON,     ON,     ON,    ON,         ON, ON]),
    // The directory's keys open a local account only if the directory's entry passes so far.
    (checks::local_account,      [ON, __,   __,     __,     __,    __,         __, __]),
    // These doors have no other name service to go by.
    (checks::not_in_maps,        [__, __,   __,     ON,     ON,    ON,         __, __]),
    // pam_unix refuses her by itself, unless the site has told it not to.
    (checks::not_in_shadow,      [ON, __,   __,     ON,     ON,    ON,         ON, __]),
    (checks::root,               [__, __,   __,     ON,     __,    ON,         __, __]),
    (checks::denied_by_hand,     [ON, ON,   ON,     ON,     ON,    ON,         ON, ON]),
    (checks::clash_of_group,     [ON, ON,   ON,     ON,     ON,    ON,         ON, __]),
    (checks::granted_to_another, [ON, ON,   ON,     ON,     ON,    ON,         ON, __]),
    (checks::no_rules,           [ON, ON,   ON,     ON,     ON,    ON,         ON, ON]),
    (checks::denied,             [ON, ON,   ON,     ON,     ON,    ON,         ON, ON]),
    (checks::pending_policy,     [ON, ON,   ON,     ON,     ON,    ON,         ON, __]),
    (checks::past_max_age,       [ON, ON,   ON,     ON,     ON,    ON,         ON, __]),
    (checks::access_map,         [ON, ON,   ON,     __,     __,    __,         __, __]),
    (checks::only_ssh_limited,   [__, __,   ON,     __,     __,    __,         __, __]),
    (checks::host_attribute,     [ON, ON,   ON,     __,     __,    __,         __, __]),
    (checks::not_allowed,        [ON, ON,   ON,     __,     __,    __,         __, __]),
];

pub fn decide<'a>(
    user: User<'_>,
    door: Door,
    now: SystemTime,
    facts: &'a dyn Facts,
) -> Result<Admission<'a>, Refusal<'a>> {
    let of_ssh = matches!(door, Door::Key | Door::Login).then_some(&b"sshd"[..]);
    let user = user.asking_for(user.service.or(of_ssh));
    // Tickets, certificates and jobs are decided for the whole cluster, so no denial for some nodes counts.
    let request = Request::new(
        user,
        now,
        facts,
        matches!(door, Door::Ticket | Door::Certificate | Door::Job),
    );
    for (check, _) in CHECKS.iter().filter(|(_, doors)| doors.get(door as usize) == Some(&ON)) {
        if let Some(permission) = check(&request)? {
            return Ok(request.admit(permission));
        }
    }
    Ok(request.admit(Permission::NotLimited))
}
