//! Which of this machine's settings a policy can be written into, and what that leaves uncovered.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nix::unistd::{AccessFlags, access, geteuid};
use nsscache_common::access::is_standard_folder;
use nsscache_common::shown;

use super::control_plane;
use crate::fs::changes::Changes;
use crate::fs::folder_of;
use crate::system::{pam, programs, sshd, sshd_config, sudoers};

/// Each with the reason if it is out of reach.
pub struct Reach {
    /// The key command, for PAM to run.
    pub pam: Result<PathBuf, String>,
    pub sudo: Result<(), String>,
    pub control_plane: Result<(), String>,
}

impl Reach {
    pub fn of(folder: &Path) -> Self {
        let needs = |holds: bool, why: &str| if holds { Ok(()) } else { Err(why.to_owned()) };
        let elsewhere = format!("{} is not where this machine's logins look", shown(folder));
        let machine = needs(is_standard_folder(folder), &elsewhere)
            .and(needs(geteuid().is_root(), "this is not root"));
        let pam = (machine.clone())
            .and(needs(
                sshd::is_installed() && Path::new(pam::SSHD).exists(),
                "there is no sshd with PAM here",
            ))
            .and(needs(is_writable(Path::new(pam::SSHD)), "PAM's settings are read-only here"))
            .and_then(|()| {
                programs::plain_key_command()
                    .map(PathBuf::from)
                    .map_err(|error| format!("{error:#}"))
            });
        let sudo =
            machine.clone().and(needs(sudoers::is_installed(), "sudo is not installed here")).and(
                needs(is_writable(Path::new("/etc/sudoers")), "sudo's settings are read-only here"),
            );
        let control_plane = machine.and(needs(
            Path::new(control_plane::FOLDER)
                .ancestors()
                .find(|it| it.exists())
                .is_some_and(|it| is_writable(&it.join("any"))),
            "the API server's settings are read-only here",
        ));
        Self { pam, sudo, control_plane }
    }

    pub fn plan_pam(&self, changes: &mut Changes, has_rules: bool) -> Result<()> {
        self.pam.iter().try_for_each(|command| pam::plan(changes, has_rules.then_some(command)))
    }

    pub fn gaps(
        &self,
        has_login_rules: bool,
        has_sudo_rules: bool,
    ) -> impl Iterator<Item = String> {
        let of_login = has_login_rules.then(|| self.pam.clone().err().or_else(why_sshd_skips_pam));
        let of_login = of_login.flatten().map(|why| {
            format!(
                "login rules hold only for directory keys, and not for a user's own authorized_keys, \
                 a certificate or a password: {why}"
            )
        });
        let of_sudo = self.sudo.clone().err().filter(|_| has_sudo_rules);
        of_login.into_iter().chain(of_sudo.map(|why| format!("sudo rules are not applied: {why}")))
    }
}

fn why_sshd_skips_pam() -> Option<String> {
    let settings = match sshd_config::settings(&[]) {
        Ok(settings) => settings,
        Err(error) => return Some(format!("{error:#}")),
    };
    let is = |setting: &sshd_config::Setting, word: &str| {
        setting.words.concat().eq_ignore_ascii_case(word.as_bytes())
    };
    if !sshd_config::effective(&settings, "usepam").is_some_and(|setting| is(setting, "yes")) {
        return Some("sshd has `UsePAM no`".into());
    }
    let other = settings.iter().find(|it| it.keyword == "pamservicename" && !is(it, "sshd"))?;
    Some(format!("{}:{} names another PAM service than sshd", shown(&other.file), other.line))
}

/// Whether the file can be replaced.
pub fn is_writable(path: &Path) -> bool {
    access(folder_of(path), AccessFlags::W_OK).is_ok()
}
