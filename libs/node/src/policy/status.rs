//! Finding out which policy is in force here, and whether this node still is as it says.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;
use std::path::Path;

use anyhow::Result;
use nsscache_common::access::rules::{self, Kind};
use nsscache_common::access::{self, DENIED, FOLDER, RULES, denied_names};
use nsscache_common::{Escaped, Places, shown};

use super::capabilities::Capabilities;
use super::enforcer::parts::SUDOERS;
use super::{control_plane, login};
use crate::state::policy::AppliedPolicy;
use crate::status::PolicyStatus;
use crate::system::pam;

impl PolicyStatus {
    /// Returns `None` on a node that has no policy, and has denied nobody.
    pub fn of(places: Places<'_>) -> Result<Option<Self>> {
        let folder = access::folder_of_rules(places);
        let list = access::read_file(folder, DENIED).map_err(anyhow::Error::msg)?;
        let listed = BTreeSet::from_iter(denied_names(list.as_deref().unwrap_or_default()));
        let applied = match AppliedPolicy::read(folder)? {
            None if listed.is_empty() => return Ok(None),
            applied => applied.unwrap_or_else(AppliedPolicy::none),
        };
        let names = login::denied(folder, Some(&applied))?;
        let denied: Vec<_> = names.iter().map(|name| Escaped(name).to_string()).collect();
        let mut drift = drifted_files(&applied, folder, !denied.is_empty());
        drift.extend(
            names.iter().map(Vec::as_slice).ne(listed).then(|| shown(&folder.join(DENIED))),
        );
        let max_age_seconds = applied.login.as_deref().and_then(max_age_in);
        let AppliedPolicy { name, items, labels, gaps, failure, .. } = applied;
        Ok(Some(Self { name, items, labels, max_age_seconds, denied, drift, gaps, failure }))
    }
}

fn max_age_in(login_rules: &str) -> Option<u64> {
    let rules = rules::parse(login_rules.as_bytes())?;
    rules.iter().find(|rule| rule.kind == Kind::MaxAge)?.value.parse().ok()
}

fn drifted_files(applied: &AppliedPolicy, folder: &Path, has_denied: bool) -> Vec<String> {
    let places =
        if folder == Path::new(FOLDER) { Places::Standard } else { Places::Folder(folder) };
    let (login, sudo) = (login::file_of(applied, places), applied.sudo.clone().map(Vec::from));
    let needs_pam = applied.has_pam && (login.is_some() || has_denied);
    let sudo_differs = match fs::read(SUDOERS) {
        // A probe need not run as root.
        Err(error) if error.kind() == ErrorKind::PermissionDenied => false,
        found => found.ok() != sudo,
    };
    let mut files = Vec::new();
    files.extend(
        (access::read_file(folder, RULES) != Ok(login)).then(|| shown(&folder.join(RULES))),
    );
    files.extend(needs_pam.then(pam::unhooked).unwrap_or_default());
    files.extend((applied.has_sudo && sudo_differs).then(|| SUDOERS.into()));
    // Only root can tell what a repair would change on the control plane.
    if !applied.kubernetes.is_empty() && Capabilities::of(folder).control_plane.is_ok() {
        files.extend(control_plane::drift(&applied.kubernetes));
    }
    files
}
