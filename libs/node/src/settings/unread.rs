//! The files of ours that no program reads, because of this machine's other settings.

use std::path::Path;

use nix::unistd::geteuid;
use nsscache_common::{Map, Places, shown};

use crate::fs::folder_of;
use crate::install::derived::{automount, subids, sudo};
use crate::maps::folders::Cache;
use crate::policy::{SUDOERS, why_sshd_skips_pam};
use crate::state::StateFile;
use crate::system::{autofs, nsswitch, sshd, sudoers};

const CACHE: Cache<'static> = Cache(Places::Standard);

pub struct Unread {
    pub what: String,
    /// A site may do without PAM on purpose, and a node without the mounts or ranges of its feed.
    pub is_fault: bool,
}

pub fn unread_files() -> Vec<Unread> {
    let drop_ins = CACHE.has(Map::Sudoers).then_some(sudo::DROP_IN).into_iter();
    let drop_ins = drop_ins.chain([sudoers::DROP_IN, SUDOERS]);
    let drop_ins = drop_ins
        .filter(|it| geteuid().is_root() && sudoers::is_installed() && Path::new(it).exists());
    let faults = drop_ins.filter_map(|it| sudoers::check_installed(it).err());
    let faults = faults.map(|error| Unread { what: format!("{error:#}"), is_fault: true });
    let others = [of_pam(), of_subids().into_iter().chain(of_automount()).collect()].concat();
    faults.chain(others.into_iter().map(|what| Unread { what, is_fault: false })).collect()
}

fn of_pam() -> Vec<String> {
    if !StateFile::enabled().path.exists() {
        return Vec::new();
    }
    let of_sshd = why_sshd_skips_pam().filter(|_| sshd::is_installed());
    let of_sshd = of_sshd
        .map(|why| format!("no denial will hold for a user's own key or her password: {why}"));
    let of_sudo =
        sudoers::why_sudo_skips_pam().map(|why| format!("no denial will hold for sudo: {why}"));
    of_sshd.into_iter().chain(of_sudo).collect()
}

fn of_subids() -> Option<String> {
    subids::MAPS.into_iter().find(|&map| CACHE.has(map))?;
    let why = nsswitch::why_files_are_unread(&nsswitch::read().ok()?, "subid", &|_| true)?;
    Some(format!("nothing reads /etc/subuid and /etc/subgid: {why}"))
}

fn of_automount() -> Option<String> {
    let text = CACHE.has(Map::Automount).then(|| CACHE.file(Map::Automount).path())?;
    let master = automount::files_in(folder_of(&text)).ok()?.into_iter().next()?;
    Some(format!("autofs does not read {}: {}", shown(&master), autofs::why_unread(&master)?))
}
