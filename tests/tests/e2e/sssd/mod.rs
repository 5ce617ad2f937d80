//! What a site on SSSD relies on. Real SSSD, and its library for FreeIPA's rules, are the referees.

mod accounts;
mod hbac;
mod libipa_hbac;
mod passwords;

use rig::{Run, built, node, sh};

use crate::machine::reset_login_settings;

/// Debian's shared stacks, with no delay after a wrong password.
const PAM: &str = "cd /etc/pam.d; sed -i 's/pam_unix.so nullok/& nodelay/' common-auth; sed -i /pam_loginuid/d sshd
    echo '@include common-auth' >locker; sed -i '1i PasswordAuthentication yes' /etc/ssh/sshd_config";

pub fn install() {
    node::install();
    built::make_with_programs("install-krb").ok();
    reset_login_settings();
    sh(PAM).ok();
}
