//! The steps that `doctor` follows, in the order that a login takes them.

mod account;
mod key_path;
mod maps;
mod nss;
mod policy;
mod selinux;
mod slurm;
mod sshd_rules;
mod steps;
mod sync;
#[cfg(test)]
mod tests;

use std::ffi::OsStr;

use crate::settings::{Unread, unread_files};
pub use key_path::OfferedKey;
pub use steps::{Step, Steps, Verdict};
pub use sync::{LedgerFacts, LedgerParser};

pub fn run(
    user: Option<&OsStr>,
    key: Option<&OfferedKey>,
    parse_ledger: LedgerParser,
) -> Vec<Step> {
    let mut steps = Steps::default();
    nss::check(&mut steps);
    selinux::check(&mut steps);
    maps::check(&mut steps);
    maps::check_users(user.is_none(), &mut steps);
    sync::check(&mut steps);
    user.inspect(|user| sync::check_user(user.as_encoded_bytes(), parse_ledger, &mut steps));
    policy::check(user, &mut steps);
    slurm::check(&mut steps);
    for Unread { what, is_fault } in unread_files() {
        steps.fail_if(is_fault, "settings", what, "change the setting that it names");
    }
    let sshd = sshd_rules::read_settings(user, &mut steps);
    let account = user.and_then(|user| account::check(user, sshd.as_ref(), &mut steps));
    if let (Some(sshd), Some(account)) = (&sshd, &account) {
        sshd_rules::check_access(sshd, account, &mut steps);
    }
    let listed = user.and_then(|user| key_path::check_listing(user, key, &mut steps));
    if let Some(sshd) = &sshd {
        key_path::check_command(sshd, account.as_ref(), listed.as_ref(), &mut steps);
    }
    steps.0
}
