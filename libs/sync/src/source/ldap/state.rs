//! What a server says of itself: how far it has got, and whether it hides locks.

use std::collections::BTreeMap;

use nsscache_net::Failure;

use super::ber::nest;
use super::dn;
use super::entry::Entry;
use super::filter::{self, AND};
use super::job::Job;
use super::search::{CAPABILITIES, Search, is_active_directory};
use super::session::Session;
use super::times::microseconds;
use crate::source::directory::{Bytes, Reading};
use crate::source::locks::ACCOUNT_LOCK;

const CONTEXT_CSN: &str = "contextCSN";

/// The server's root entry.
#[derive(Clone, Default)]
pub struct Root {
    contexts: Vec<Bytes>,
    is_active_directory: bool,
    is_389: bool,
}

impl Root {
    pub fn read(session: &mut Session<'_>) -> Result<Self, Failure> {
        let read = |root: &Entry<'_>| Self {
            contexts: root.all("namingContexts").map(Bytes::from).collect(),
            is_active_directory: is_active_directory(root),
            is_389: root.first("vendorName").is_some_and(|name| name.starts_with(b"389")),
        };
        let attributes = ["namingContexts", CAPABILITIES, "vendorName"];
        unless_refused(session.read_entry(&Search::of_entry(b""), &attributes, read))
    }

    /// Call it after the search, so that the marks cover each deletion that this has shown.
    pub fn reading(&self, session: &mut Session<'_>, job: &Job<'_>) -> Result<Reading, Failure> {
        let base = dn::normal(job.search.base);
        let depth = |context: &Bytes| dn::depth_below(&dn::normal(context), &base);
        let context = self.contexts.iter().filter_map(|it| Some((depth(it)?, it))).min();
        // There is one for each server that takes writes, and its third part names that.
        let mark = |csn: &[u8]| {
            let writer = str::from_utf8(csn).ok()?.split('#').nth(2)?;
            Some((u16::from_str_radix(writer, 16).ok()?.to_string(), microseconds(csn)?))
        };
        let read = |it: &Entry<'_>| BTreeMap::from_iter(it.all(CONTEXT_CSN).filter_map(mark));
        let marks = match context.filter(|_| !self.is_active_directory && !self.is_389) {
            Some((_, dn)) => {
                unless_refused(session.read_entry(&Search::of_entry(dn), &[CONTEXT_CSN], read))?
            }
            None => BTreeMap::new(),
        };
        let (server, is_standby) = (session.server.clone(), session.is_standby);
        Ok(Reading { server, is_standby, marks, has_own_times: self.is_active_directory })
    }

    /// Finds those of the job's users who are certainly not locked. 389 DS shows no attribute for
    /// them, nor for a lock that we may not read, but its filters match only what we may see.
    pub fn search_for_open<'a>(&self, job: &Job<'a>) -> Result<Option<Search<'a>>, Failure> {
        if !self.is_389 || !job.checks_hidden_locks() {
            return Ok(None);
        }
        let is_open = filter::parse(&format!("(!({ACCOUNT_LOCK}=true))"))?;
        Ok(Some(Search { filter: nest(AND, &[job.search.filter.clone(), is_open]), ..job.search }))
    }
}

/// A server need not show these entries.
fn unless_refused<T: Default>(read: Result<Option<T>, Failure>) -> Result<T, Failure> {
    match read {
        Err(Failure::Permanent(_)) => Ok(T::default()),
        read => read.map(Option::unwrap_or_default),
    }
}
