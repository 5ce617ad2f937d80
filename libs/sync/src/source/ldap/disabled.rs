//! The entries that `ldap_disabled_filter` matches.

use std::collections::HashSet;
use std::hash::Hash;

use nsscache_net::Failure;

use super::dn;
use super::entry::Entry;
use super::job::Job;
use super::session::Session;
use crate::source::directory::Origin;

pub const REASON: &str = "ldap_disabled_filter matches the entry";

/// Their DNs and their ids. The id finds an entry even if it is renamed between two searches.
pub struct Disabled<Id>(HashSet<Origin>, HashSet<Id>);

impl<Id: Eq + Hash> Disabled<Id> {
    pub fn search(
        session: &mut Session<'_>,
        job: &Job<'_>,
        id_attributes: &[&str],
        id_of: impl Fn(&Entry<'_>) -> Option<Id>,
    ) -> Result<Self, Failure> {
        let Some(search) = &job.disabled else { return Ok(Self(HashSet::new(), HashSet::new())) };
        let add = |(origins, ids): &mut (HashSet<_>, HashSet<_>), entry: &Entry<'_>| {
            origins.insert(dn::normal(entry.dn));
            ids.extend(id_of(entry));
        };
        let (origins, ids) = session.search(search, id_attributes, &add)?.items;
        Ok(Self(origins, ids))
    }

    pub fn contains(&self, origin: &Origin, id: &Option<Id>) -> bool {
        self.0.contains(origin) || id.as_ref().is_some_and(|id| self.1.contains(id))
    }
}
