//! A full reading: each search on a connection of its own, all at the same time.

use anyhow::{Context, Result};
use nsscache_common::Map;
use nsscache_net::Failure;

use super::disabled::{self, Disabled};
use super::entry::Entry;
use super::fetched::{Fetched, combine};
use super::job::{self, Job};
use super::server::Server;
use super::session::Session;
use crate::progress::Progress;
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
                disabled.get_or_insert(disabled::REASON);
            }
        }
    }
    session.close();
    Ok(fetched)
}
