//! Which of this machine's settings a policy can be written into, and what that leaves uncovered.

use std::path::Path;

use anyhow::Result;
use nix::unistd::geteuid;
use nsscache_common::access::is_standard_folder;
use nsscache_common::shown;

use super::control_plane;
use crate::fs::changes::Changes;
use crate::fs::is_replaceable;
use crate::state::StateFile;
use crate::system::sshd_process::Sshd;
use crate::system::{pam, programs, sshd, sshd_config, sudoers};

const NO_PAM: &str = "there is no sshd with PAM here";

/// Each field that is an error says why those settings cannot be written.
pub struct Capabilities {
    /// The key command, for PAM to run.
    pub pam: Result<String, String>,
    pub sudo: Result<(), String>,
    pub control_plane: Result<(), String>,
}

impl Capabilities {
    pub fn of(folder: &Path) -> Self {
        let needs = |is_met: bool, why: &str| if is_met { Ok(()) } else { Err(why.to_owned()) };
        let elsewhere = format!("{} is not where this machine's logins look", shown(folder));
        let machine = needs(is_standard_folder(folder), &elsewhere)
            .and(needs(geteuid().is_root(), "this is not root"));
        let pam = (machine.clone())
            .and(needs(Path::new(pam::FOLDER).is_dir(), NO_PAM))
            .and(needs(
                is_replaceable(&Path::new(pam::FOLDER).join("any")),
                "PAM's settings are read-only here",
            ))
            .and_then(|()| programs::plain_key_command().map_err(|error| format!("{error:#}")));
        let can_write = is_replaceable(Path::new("/etc/sudoers"));
        let sudo = (machine.clone())
            .and(needs(sudoers::is_installed(), "sudo is not installed here"))
            .and(needs(can_write, "sudo's settings are read-only here"));
        let nearest = Path::new(control_plane::FOLDER).ancestors().find(|it| it.exists());
        let can_write = nearest.is_some_and(|folder| is_replaceable(&folder.join("any")));
        let control_plane =
            machine.and(needs(can_write, "the API server's settings are read-only here"));
        Self { pam, sudo, control_plane }
    }

    /// An enabled node has the check with or without rules.
    pub fn plan_pam(&self, changes: &mut Changes, has_rules: bool) -> Result<()> {
        let is_wanted = has_rules || StateFile::enabled().path.exists();
        self.pam.iter().try_for_each(|command| pam::plan(changes, is_wanted.then_some(command)))
    }

    pub fn plan_live_groups(&self, changes: &mut Changes, has_rules: bool) -> Result<()> {
        let is_wanted = has_rules || StateFile::enabled().path.exists();
        self.sudo.iter().try_for_each(|()| sudoers::plan_live_groups(changes, is_wanted))
    }

    /// Says which of these rules would not hold for every way to log in.
    pub fn gaps(&self, has_login_rules: bool, has_sudo_rules: bool) -> Vec<String> {
        let of_login = has_login_rules.then(|| self.pam.clone().err().or_else(why_sshd_skips_pam));
        let of_login = of_login.flatten().map(|why| {
            format!(
                "login rules hold only for directory keys, and not for a user's own authorized_keys, \
                 a certificate or a password: {why}"
            )
        });
        let of_sudo = self.sudo.clone().err().filter(|_| has_sudo_rules);
        let of_sudo = of_sudo.map(|why| format!("sudo rules are not applied: {why}"));
        of_login.into_iter().chain(of_sudo).collect()
    }
}

pub fn why_sshd_skips_pam() -> Option<String> {
    if !sshd::is_installed() || !pam::is_installed("sshd") {
        return Some(NO_PAM.into());
    }
    let settings = match sshd_config::settings(&Sshd::find(), &[]) {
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
    Some(format!("{} names another PAM service than sshd", other.place()))
}
