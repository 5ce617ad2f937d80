//! All the searches of one server.

use anyhow::anyhow;
use nsscache_common::Map;
use nsscache_net::Failure;

use super::mirror::Mirror;
use crate::source::directory::Directory;
use crate::source::ldap::fetch::Fetched;
use crate::source::ldap::job::Job;
use crate::source::ldap::session::Session;
use crate::source::ldap::state::Root;
use crate::source::parallel;

/// A search that fails, and why.
type Unread<'a> = (Job<'a>, String);

#[derive(Default)]
pub struct Mirrors<'a> {
    pub read: Vec<Mirror<'a>>,
    /// These are tried again with the computed trees.
    pub(super) unread: Vec<Unread<'a>>,
    /// Those of a further server that is down. Only a new start tries it again.
    pub(super) absent: Vec<Unread<'a>>,
}

impl<'a> Mirrors<'a> {
    /// A map that cannot be read must hold up no news of the users.
    pub(super) fn add(
        &mut self,
        session: &mut Session<'_>,
        job: &Job<'a>,
        id: &'static str,
        root: &Root,
    ) -> Result<(), Failure> {
        match Mirror::read(session, job, id, root) {
            Err(failure) if job.schema(Map::Passwd).is_none() && Root::read(session).is_ok() => {
                self.unread
                    .push((job.clone(), format!("{}: {:#}", session.server, failure.error())));
            }
            mirror => self.read.push(mirror?),
        }
        Ok(())
    }

    pub fn fetched(&self) -> Vec<Fetched> {
        let mut all = parallel::map(self.read.iter(), Mirror::fetched);
        all.extend(self.unread.iter().chain(&self.absent).map(|(job, why)| Fetched {
            directory: Directory::failed(job.maps(), &anyhow!("{why}")),
            ..Fetched::default()
        }));
        all
    }
}
