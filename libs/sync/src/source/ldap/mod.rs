//! The LDAP source: each search on a connection of its own, all at the same time.

mod attributes;
pub mod ber;
pub mod dn;
pub mod entry;
pub mod filter;
pub mod follow;
#[cfg(feature = "gssapi")]
mod gssapi;
mod locks;
mod other_maps;
mod plan;
mod schema;
mod search;
mod server;
mod session;
mod tls;
mod uri;

use std::collections::{BTreeSet, HashSet};
use std::{panic, thread};

use anyhow::{Context, Result, bail};
use nsscache_common::{Escaped, Map};
use nsscache_net::Failure;

use crate::config::Config;
use crate::progress::Progress;
use crate::source::Wanted;
use crate::source::bounds::Bounds;
use crate::source::directory::{Directory, User};
use crate::summary::Summary;
use entry::Entry;
use plan::Job;
use schema::{Hidden, Schema};
use search::{Scope, Search};
use server::{Replica, Server};
use session::Session;

/// What a domain controller's root entry lists among its capabilities.
const ACTIVE_DIRECTORY: &[u8] = b"1.2.840.113556.1.4.800";

const FILTER_DISABLES: &str = "ldap_disabled_filter matches the entry";

const ACCEPTS_HIDDEN: &str = "ldap_allow_missing_account_control";

/// What one search gives, or several.
#[derive(Default)]
pub struct Harvest {
    directory: Directory,
    /// Positions among the users.
    hidden: Vec<(usize, Hidden)>,
    references: BTreeSet<Vec<u8>>,
}

impl Harvest {
    fn add(&mut self, job: &Job<'_>, entry: &Entry<'_>) {
        let Self { directory, hidden, .. } = self;
        let origin = dn::normal(entry.dn);
        for (map, schema) in &job.maps {
            let origin = origin.clone();
            match map {
                Map::Passwd => {
                    let (user, lacks) = schema.user(entry, origin);
                    hidden.extend(lacks.map(|lacks| (directory.users.len(), lacks)));
                    directory.users.push(user);
                }
                Map::Group => directory.groups.push(schema.group(entry, origin)),
                Map::Shadow => directory
                    .shadows
                    .extend(Some(schema.shadow(entry, origin)).filter(|it| !it.is_blank())),
                Map::Sshkey => directory.keys.push(schema.keys(entry, origin)),
                Map::Host => directory.hosts.push((origin, schema.hosts(entry))),
                Map::Netgroup => directory.netgroups.push(other_maps::netgroup(entry, origin)),
                Map::Automount => directory.mounts.push(other_maps::mount(entry, origin)),
                Map::Sudoers => directory.sudo_roles.push(other_maps::sudo_role(entry, origin)),
                Map::Subuid | Map::Subgid => other_maps::add_subids(*map, entry, origin, directory),
                Map::Gshadow | Map::Origin => {}
            }
        }
    }
}

pub fn fetch(wanted: &Wanted<'_>, bounds: &Bounds, progress: &dyn Progress) -> Result<Directory> {
    let mut harvests = Vec::new();
    for jobs in plan::jobs(wanted)? {
        let server = Server::read(&jobs[0].settings, progress)?;
        let of_server = server.with_replica(bounds, progress, |replica| {
            run_all(&jobs, (&server, replica), bounds, progress)
        });
        harvests.extend(of_server.with_context(|| fetching(&jobs))?);
    }
    joined(wanted.config, harvests.into_iter(), progress)
}

fn fetching(jobs: &[Job<'_>]) -> String {
    let names: Vec<_> = jobs.iter().flat_map(|job| &job.maps).map(|(map, _)| map.name()).collect();
    format!("fetching {}", names.join(", "))
}

pub fn joined(
    config: &Config,
    harvests: impl Iterator<Item = Harvest>,
    progress: &dyn Progress,
) -> Result<Directory> {
    let (mut directory, mut references) = (Directory::default(), BTreeSet::new());
    for harvest in harvests {
        if !config.user_settings().switch(ACCEPTS_HIDDEN, false)? {
            check_locks_are_visible(&harvest, progress)?;
        }
        directory.append(harvest.directory);
        references.extend(harvest.references);
    }
    let mut summary = Summary::of("reference");
    for uri in references {
        summary.add("left out, since another server holds this part of the tree and referrals are not followed", || Escaped(&uri).to_string());
    }
    summary.report(progress);
    Ok(directory)
}

fn run_all(
    jobs: &[Job<'_>],
    (server, replica): (&Server<'_>, &Replica<'_>),
    bounds: &Bounds,
    progress: &dyn Progress,
) -> Result<Vec<Harvest>, Failure> {
    // One bind first: several with an old password would lock the account.
    let first = server.connect(replica, bounds)?;
    thread::scope(|scope| {
        let start = |job| scope.spawn(move || run(job, server.connect(replica, bounds)?, progress));
        let others: Vec<_> = jobs[1..].iter().map(start).collect();
        let own = run(&jobs[0], first, progress);
        let others = others
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|it| panic::resume_unwind(it)));
        [own].into_iter().chain(others).collect()
    })
}

fn run(
    job: &Job<'_>,
    mut session: Session<'_>,
    progress: &dyn Progress,
) -> Result<Harvest, Failure> {
    let (first_map, _) = job.maps[0];
    let add = |harvest: &mut Harvest, entry: &Entry<'_>| {
        progress.fetched(first_map, 1);
        harvest.add(job, entry);
    };
    let found = session.search(&job.search, &job.attributes(), &add)?;
    let mut harvest = Harvest { references: found.references, ..found.items };
    if found.entries == 0
        && let Some(hint) = why_empty(&mut session, job)
    {
        harvest.directory.hints.extend(job.maps.iter().map(|(map, _)| (*map, hint.clone())));
    }
    if let Some((search, schema)) = job.disabled.as_ref().zip(job.schema(Map::Passwd)) {
        disable(&mut session, search, schema, &mut harvest.directory.users)?;
    }
    session.close();
    Ok(harvest)
}

fn disable(
    session: &mut Session<'_>,
    search: &Search<'_>,
    schema: &Schema<'_>,
    users: &mut [User],
) -> Result<(), Failure> {
    // The lasting id finds her even if she is renamed between the two searches.
    let add = |(origins, ids): &mut (HashSet<_>, HashSet<_>), entry: &Entry<'_>| {
        origins.insert(dn::normal(entry.dn));
        ids.extend(schema.lasting_id(entry));
    };
    let (origins, ids) = session.search(search, schema.lasting_attributes(), &add)?.items;
    for User { claim, disabled, .. } in users {
        if origins.contains(&claim.origin) || claim.lasting_id.is_some_and(|id| ids.contains(&id)) {
            disabled.get_or_insert(FILTER_DISABLES);
        }
    }
    Ok(())
}

/// A hardened Active Directory simply leaves out what the bind account may not read.
fn check_locks_are_visible(harvest: &Harvest, progress: &dyn Progress) -> Result<()> {
    let mut summary = Summary::of("user");
    for &(at, hidden) in &harvest.hidden {
        let label = || harvest.directory.users[at].claim.label("user");
        match hidden {
            Hidden::AccountControl => bail!(
                "refused: {} is Active Directory's but has no userAccountControl, so disabled users would be let in; \
                 let the bind account read that and accountExpires, or set {ACCEPTS_HIDDEN}",
                label()
            ),
            Hidden::AccountExpires => summary.add(
                "will never expire here, since the bind account is not shown accountExpires",
                label,
            ),
        }
    }
    summary.report(progress);
    Ok(())
}

fn why_empty(session: &mut Session<'_>, job: &Job<'_>) -> Option<String> {
    let deeper = Search { scope: Scope::Sub, ..job.search.clone() };
    if let Some(dn) = session.any(&deeper, "1.1", |entry| Escaped(entry.dn).to_string()) {
        return Some(format!(
            "entries such as {dn} lie deeper than ldap_scope reaches; set ldap_scope = sub"
        ));
    }
    let filter = format!("{})", job.settings.get("ldap_filter")?.to_lowercase());
    let is_for_ad = ["objectclass=user)", "objectclass=group)", "objectcategory", "samaccount"]
        .iter()
        .any(|sign| filter.contains(sign));
    let capabilities = "supportedCapabilities";
    let is_ad = session.any(&Search::of_entry(b""), capabilities, |root| {
        root.all(capabilities).any(|it| it == ACTIVE_DIRECTORY)
    });
    (is_for_ad && is_ad != Some(true)).then(|| "ldap_filter uses Active Directory's classes, but this server is not one; try objectClass=posixAccount or posixGroup".into())
}
