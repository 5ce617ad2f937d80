//! A full reading, with each search on a connection of its own, and the directory that it makes.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use nsscache_common::{Escaped, Map};
use nsscache_net::Failure;

use super::entry::Entry;
use super::job::{self, DISABLED_BY_FILTER, Disabled, Job};
use super::locks::ACCOUNT_CONTROL;
use super::server::Server;
use super::session::Session;
use super::{dn, other_maps};
use crate::config::Config;
use crate::progress::{Progress, Summary};
use crate::source::bounds::Bounds;
use crate::source::directory::{Directory, User};
use crate::source::parallel;
use crate::source::plan::Request;

pub fn fetch(request: &Request<'_>, bounds: &Bounds, progress: &dyn Progress) -> Result<Directory> {
    let mut parts = Vec::new();
    for jobs in job::by_server(request)? {
        let server = Server::read(&jobs[0].settings, progress)?;
        let fetched = server.with_replica(bounds, progress, |replica| {
            // One bind goes first, since several with an old password would lock the account.
            let mut first = Some(server.connect(replica, bounds)?);
            let work = jobs.iter().map(|job| (job, first.take()));
            let results = parallel::map(work, |(job, session)| {
                run(job, session.map_or_else(|| server.connect(replica, bounds), Ok)?, progress)
            });
            results.into_iter().collect::<Result<Vec<_>, _>>()
        });
        parts.extend(fetched.with_context(|| job::describe(&jobs))?);
    }
    combine(request.config, parts.into_iter(), progress)
}

fn run(job: &Job, mut session: Session, progress: &dyn Progress) -> Result<Fetched, Failure> {
    let add = |fetched: &mut Fetched, entry: &Entry<'_>| {
        progress.fetched(job.maps[0].0, 1);
        fetched.add(job, entry);
    };
    let found = session.search(&job.search, &job.attributes(), &add)?;
    let mut fetched = Fetched { references: found.references, ..found.items };
    if found.entries == 0 {
        fetched.add_hint(job, job.why_empty(&mut session));
    }
    if let Some(schema) = job.schema(Map::Passwd).filter(|_| job.disabled.is_some()) {
        let id_of = |entry: &Entry<'_>| schema.lasting_id(entry);
        let matches = Disabled::search(&mut session, job, schema.lasting_attributes(), id_of)?;
        for User { claim, disabled, .. } in &mut fetched.directory.users {
            if matches.contains(&claim.origin, &claim.lasting_id) {
                disabled.get_or_insert(DISABLED_BY_FILTER);
            }
        }
    }
    session.close();
    Ok(fetched)
}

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
