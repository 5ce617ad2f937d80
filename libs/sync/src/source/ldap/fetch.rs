//! A full reading, with each search on a connection of its own, and the directory that it makes.

use std::cell::RefCell;
use std::collections::BTreeSet;

use anyhow::{Context, Error, Result, anyhow};
use nsscache_common::{Escaped, Map};
use nsscache_net::Failure;

use super::entry::Entry;
use super::job::{self, Job, Matches};
use super::server::Server;
use super::session::Session;
use super::state::Root;
use super::{dn, hbac, other_maps};
use crate::progress::{Progress, Summary};
use crate::source::bounds::Bounds;
use crate::source::directory::{Directory, Origin, Reading, User};
use crate::source::locks::{ACCOUNT_EXPIRES, ACCOUNT_LOCK};
use crate::source::parallel;
use crate::source::plan::Request;
use crate::source::reasons::{self, BY_FILTER};

/// The first server of a request has the users, if there are any.
#[derive(Clone, Copy, PartialEq)]
pub enum Servers {
    All,
    First,
    Further,
}

/// The maps that come from other servers than the first.
pub fn further_maps(request: &Request<'_>) -> Result<Vec<Map>> {
    Ok(job::by_server(request)?.iter().skip(1).flatten().flat_map(Job::maps).collect())
}

pub fn fetch(
    request: &Request<'_>,
    servers: Servers,
    bounds: &Bounds,
    progress: &dyn Progress,
) -> Result<Directory> {
    let (mut parts, all) = (Vec::new(), job::by_server(request)?.into_iter().enumerate());
    for (_, jobs) in
        all.filter(|(at, _)| servers == Servers::All || (servers == Servers::First) == (*at == 0))
    {
        // A map that cannot be read must hold up no news of the users.
        let may_fail = |job: &Job<'_>| request.users.is_some() && job.schema(Map::Passwd).is_none();
        let failed = |job: &Job<'_>, error: &Error| Fetched {
            directory: Directory::failed(job.maps(), error),
            ..Fetched::default()
        };
        let server = Server::read(&jobs[0].settings, bounds, progress)?;
        let in_part = RefCell::new(None);
        let fetched = server.with_replica(bounds, progress, |replica| {
            // One bind goes first, since several with an old password would lock the account.
            let mut first = server.connect(replica, bounds)?;
            let (root, mut first) = (Root::read(&mut first)?, Some(first));
            let work = jobs.iter().map(|job| (job, first.take()));
            let results = parallel::map(work, |(job, session)| {
                let session = session.map_or_else(|| server.connect(replica, bounds), Ok);
                session.and_then(|session| run(job, session, &root, progress))
            });
            let (mut all, mut passing) = (Vec::new(), None);
            for (job, result) in jobs.iter().zip(results) {
                match result {
                    Err(failure) if may_fail(job) => {
                        all.push(failed(job, &anyhow!("{}: {:#}", replica.uri, failure.error())));
                        passing = passing
                            .or((!matches!(failure, Failure::Permanent(_))).then_some(failure));
                    }
                    fetched => all.push(fetched?),
                }
            }
            // Another attempt may get the rest. If none does, this much counts.
            let Some(failure) = passing else { return Ok(all) };
            in_part.replace(Some(all));
            Err(failure)
        });
        let fetched = fetched.or_else(|error| in_part.take().ok_or(error));
        match fetched.with_context(|| job::describe(&jobs)) {
            Err(error) if jobs.iter().all(may_fail) => {
                parts.extend(jobs.iter().map(|job| failed(job, &error)))
            }
            fetched => parts.extend(fetched?),
        }
    }
    Ok(combine(parts.into_iter(), progress))
}

fn run(
    job: &Job,
    mut session: Session,
    root: &Root,
    progress: &dyn Progress,
) -> Result<Fetched, Failure> {
    let add = |fetched: &mut Fetched, entry: &Entry<'_>| {
        progress.fetched(job.maps[0].0, 1);
        fetched.add(job, entry, &dn::normal(entry.dn));
    };
    let found = session.search(&job.search, &job.attributes(), &add)?;
    let alias = job.alias(&mut session, found.entries == 0);
    let mut fetched = Fetched { references: found.references, alias, ..found.items };
    if found.entries == 0 {
        fetched.add_hint(job, job.why_empty(&mut session));
    }
    if let Some(schema) = job.schema(Map::Passwd) {
        let id_of = |entry: &Entry<'_>| schema.lasting_id(entry);
        let open = root.search_for_open(job)?;
        let mut search = |it| Matches::search(&mut session, it, schema.lasting_attributes(), id_of);
        let matches = [
            search(job.disabled.as_ref())?,
            search(open.as_ref())?,
            search(job.admitted.as_ref())?,
        ];
        for user in &mut fetched.directory.users {
            note_matches(
                user,
                matches
                    .each_ref()
                    .map(|it| it.contains(&user.claim.origin, &user.claim.lasting_id)),
            );
        }
    }
    fetched.add_reading(job, &root.reading(&mut session, job)?);
    session.close();
    Ok(fetched)
}

/// Each is `None` if there was no such search.
pub fn note_matches(user: &mut User, [is_disabled, is_open, is_admitted]: [Option<bool>; 3]) {
    user.is_filtered_out = is_admitted == Some(false);
    if is_open == Some(false) && user.disabled.is_none() {
        user.hidden_lock = Some(ACCOUNT_LOCK);
    }
    if is_open == Some(true) {
        user.shown_locks |= reasons::SHOWS_ACCOUNT_LOCK;
    }
    if is_disabled == Some(true) && user.disabled.is_none() {
        (user.disabled, user.is_lock_configured) = (Some(BY_FILTER), true);
    }
}

const NEVER_EXPIRES: &str =
    "will never expire here, since the bind account is not shown accountExpires";
const NOT_FOLLOWED: &str =
    "left out, since another server holds this part of the tree and referrals are not followed";

/// What one job has found.
#[derive(Default)]
pub struct Fetched {
    pub directory: Directory,
    /// The positions of the users of Active Directory whose expiry is not shown.
    pub hidden_expiries: Vec<usize>,
    pub references: BTreeSet<Vec<u8>>,
    pub alias: Option<String>,
}

impl Fetched {
    pub fn add(&mut self, job: &Job<'_>, entry: &Entry<'_>, origin: &Origin) {
        let Self { directory, hidden_expiries, .. } = self;
        for (map, schema) in &job.maps {
            let origin = origin.clone();
            match map {
                Map::Passwd => {
                    let user = schema.user(entry, origin);
                    let is_hidden = schema.hidden_lock(entry) == Some(ACCOUNT_EXPIRES);
                    hidden_expiries.extend(
                        (is_hidden && !user.claim.name.is_empty()).then_some(directory.users.len()),
                    );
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
                Map::Access => directory.hbac.extend(hbac::entry(entry, origin)),
                Map::Gshadow | Map::Origin | Map::Shutout | Map::Names | Map::Identity => {}
            }
        }
    }

    /// Notes the likely reason why the job's maps are empty.
    pub fn add_hint(&mut self, job: &Job<'_>, hint: Option<String>) {
        self.directory.hints.extend(job.maps.iter().filter_map(|it| Some((it.0, hint.clone()?))));
    }

    /// Gives the records that were added last their entry's time of change.
    pub fn date_last(&mut self, job: &Job<'_>, changed_at: u64) {
        let Directory { users, groups, sudo_roles, netgroups, .. } = &mut self.directory;
        let times = [
            (Map::Passwd, users.last_mut().map(|it| &mut it.claim.changed_at)),
            (Map::Group, groups.last_mut().map(|it| &mut it.claim.changed_at)),
            (Map::Sudoers, sudo_roles.last_mut().map(|it| &mut it.changed_at)),
            (Map::Netgroup, netgroups.last_mut().map(|it| &mut it.changed_at)),
        ];
        times
            .into_iter()
            .filter(|it| job.schema(it.0).is_some())
            .flat_map(|it| it.1)
            .for_each(|it| *it = changed_at);
    }

    pub fn add_reading(&mut self, job: &Job<'_>, reading: &Reading) {
        self.directory.readings.extend(job.maps().map(|map| (map, reading.clone())));
    }
}

pub fn combine(parts: impl Iterator<Item = Fetched>, progress: &dyn Progress) -> Directory {
    let (mut directory, mut references) = (Directory::default(), BTreeSet::new());
    let mut aliases = BTreeSet::new();
    let (mut users, mut others) = (Summary::of("user"), Summary::of("reference"));
    for part in parts {
        for &at in &part.hidden_expiries {
            users.add(NEVER_EXPIRES, || part.directory.users[at].claim.label("user"));
        }
        directory.append(part.directory);
        references.extend(part.references);
        aliases.extend(part.alias);
    }
    for alias in aliases {
        progress.warn(&format!("aliases such as {alias} are not followed; search where they point, with an ldap_filter that picks those entries"));
    }
    references.iter().for_each(|uri| others.add(NOT_FOLLOWED, || Escaped(uri).to_string()));
    [users, others].iter().for_each(|summary| summary.report(progress));
    directory
}
