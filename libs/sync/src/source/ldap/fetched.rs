//! Making one directory of the entries that the searches find.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use nsscache_common::{Escaped, Map};

use super::entry::Entry;
use super::job::Job;
use super::locks::ACCOUNT_CONTROL;
use super::{dn, other_maps};
use crate::config::Config;
use crate::progress::Progress;
use crate::source::directory::Directory;
use crate::summary::Summary;

const ALLOW_HIDDEN: &str = "ldap_allow_missing_account_control";
const NEVER_EXPIRES: &str =
    "will never expire here, since the bind account is not shown accountExpires";
const NOT_FOLLOWED: &str =
    "left out, since another server holds this part of the tree and referrals are not followed";

/// What one job has found.
#[derive(Default)]
pub struct Fetched {
    pub directory: Directory,
    /// The position of each user who lacks one of Active Directory's locks, and that attribute.
    pub hidden_locks: Vec<(usize, &'static str)>,
    pub references: BTreeSet<Vec<u8>>,
}

impl Fetched {
    pub fn add(&mut self, job: &Job<'_>, entry: &Entry<'_>) {
        let Self { directory, hidden_locks, .. } = self;
        let origin = dn::normal(entry.dn);
        for (map, schema) in &job.maps {
            let origin = origin.clone();
            match map {
                Map::Passwd => {
                    let user = schema.user(entry, origin);
                    let hidden = schema.hidden_lock(entry).filter(|_| !user.claim.name.is_empty());
                    hidden_locks.extend(hidden.map(|lock| (directory.users.len(), lock)));
                    directory.users.push(user);
                }
                Map::Group => directory.groups.push(schema.group(entry, origin)),
                Map::Shadow => directory.shadows.extend(schema.shadow(entry, origin)),
                Map::Sshkey => directory.keys.push(schema.keys(entry, origin)),
                Map::Host => directory.hosts.push((origin, schema.hosts(entry))),
                Map::Netgroup => directory.netgroups.push(other_maps::netgroup(entry, origin)),
                Map::Automount => directory.mounts.push(other_maps::mount(entry, origin)),
                Map::Sudoers => directory.sudo_roles.push(other_maps::sudo_role(entry, origin)),
                Map::Subuid | Map::Subgid => {
                    directory.subids.extend(other_maps::subids(*map, entry, origin));
                }
                Map::Gshadow | Map::Origin => {}
            }
        }
    }

    /// Notes the likely reason why the job's maps are empty.
    pub fn add_hint(&mut self, job: &Job<'_>, hint: Option<String>) {
        self.directory.hints.extend(job.maps.iter().filter_map(|it| Some((it.0, hint.clone()?))));
    }

    /// A hardened Active Directory simply leaves out what the bind account may not read.
    fn check_locks_are_visible(&self, progress: &dyn Progress) -> Result<()> {
        let mut summary = Summary::of("user");
        for &(at, attribute) in &self.hidden_locks {
            let label = || self.directory.users[at].claim.label("user");
            ensure!(
                attribute != ACCOUNT_CONTROL,
                "refused: {} is Active Directory's but has no userAccountControl, so disabled users would be let in; \
                 let the bind account read that and accountExpires, or set {ALLOW_HIDDEN}",
                label()
            );
            summary.add(NEVER_EXPIRES, label);
        }
        summary.report(progress);
        Ok(())
    }
}

pub fn combine(
    config: &Config,
    parts: impl Iterator<Item = Fetched>,
    progress: &dyn Progress,
) -> Result<Directory> {
    let (mut directory, mut references) = (Directory::default(), BTreeSet::new());
    for part in parts {
        if !config.user_settings().switch(ALLOW_HIDDEN, false)? {
            part.check_locks_are_visible(progress)?;
        }
        directory.append(part.directory);
        references.extend(part.references);
    }
    let mut summary = Summary::of("reference");
    references.iter().for_each(|uri| summary.add(NOT_FOLLOWED, || Escaped(uri).to_string()));
    summary.report(progress);
    Ok(directory)
}
