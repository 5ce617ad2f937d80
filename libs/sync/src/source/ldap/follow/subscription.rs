//! The protocols by which servers report which entries have changed.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use nsscache_net::Failure;

use super::notice::{HAS_CHILDREN, Notice};
use crate::source::directory::{Bytes, integer};
use crate::source::ldap::ber::{BOOLEAN, ENUMERATED, Elements, INTEGER, OCTETS, element, number};
use crate::source::ldap::entry::Entry;
use crate::source::ldap::job::Job;
use crate::source::ldap::reply::{Reply, SEARCH_DONE, SEARCH_ENTRY, malformed};
use crate::source::ldap::search::{self, CAPABILITIES, NO_ATTRIBUTES, Scope, Search, control};
use crate::source::ldap::session::Session;
use crate::source::ldap::{dn, filter};

const SYNC_REQUEST: &[u8] = b"1.3.6.1.4.1.4203.1.9.1.1";
const SYNC_DONE: &[u8] = b"1.3.6.1.4.1.4203.1.9.1.3";
const PERSISTENT_SEARCH: &[u8] = b"2.16.840.1.113730.3.4.3";
const INTERMEDIATE_RESPONSE: u8 = 0x79;
const REFRESH_REQUIRED: u64 = 4096;

const USN: &str = "uSNChanged";
const HIGHEST_USN: &str = "highestCommittedUSN";
const USN_PERIOD: Duration = Duration::from_secs(1);

/// 389 DS leaves roles out unless the filter names their class.
const EVERY_ENTRY: &str = "(|(objectClass=*)(objectClass=ldapSubEntry))";

const LISTENING: &str = "listening for changes";
const NO_PROTOCOL: &str =
    "the server offers no way to tell of changes; OpenLDAP needs `overlay syncprov` for that";

pub struct Subscription {
    protocol: Protocol,
    /// Whether something may have changed that only a listing of all names shows.
    pub needs_listing: bool,
    /// Whether an entry has arrived since the last flush.
    has_received: bool,
    /// Whether a cookie has changed since the last listing.
    has_new_cookie: bool,
}

enum Protocol {
    /// RFC 4533, in OpenLDAP. Each base's cookie changes with every write, even one hidden from us.
    ContentSync { cookies: BTreeMap<Bytes, Vec<u8>> },
    /// The persistent search of 389 DS.
    PersistentSearch,
    /// Active Directory's update sequence numbers, which show us no deletions.
    Usn { bases: BTreeSet<Bytes>, highest: i64, asked_at: Instant },
}

impl Subscription {
    /// The inner error says why the server will report no change.
    pub fn start(session: &mut Session, jobs: &[Job]) -> Result<Result<Self, String>, Failure> {
        let read = |root: &Entry<'_>| {
            let contexts = Vec::from_iter(root.all("namingContexts").map(Bytes::from));
            let is_persistent = root.all("supportedControl").any(|it| it == PERSISTENT_SEARCH);
            (contexts, search::is_active_directory(root), is_persistent)
        };
        let attributes = ["namingContexts", CAPABILITIES, "supportedControl"];
        let (contexts, is_ad, is_persistent) =
            session.read_entry(&Search::of_entry(b""), &attributes, read)?.unwrap_or_default();
        let bases = jobs.iter().map(|job| widest_base(session, job.search.base, &contexts));
        let bases = bases.collect::<Result<BTreeSet<_>, _>>()?;
        if is_ad {
            return Self::by_usn(session, jobs, bases);
        } else if is_persistent {
            return Self::new(Protocol::PersistentSearch).listen(session, &bases);
        }
        let mut cookies = BTreeMap::new();
        for base in &bases {
            match current_cookie(session, base)? {
                Some(cookie) => cookies.insert(base.clone(), cookie),
                None => return Ok(Err(NO_PROTOCOL.into())),
            };
        }
        Self::new(Protocol::ContentSync { cookies }).listen(session, &bases)
    }

    /// The attribute by which a notice names an entry whatever its DN.
    pub fn id_attribute(&self) -> &'static str {
        match self.protocol {
            Protocol::ContentSync { .. } => "entryUUID",
            Protocol::PersistentSearch => "nsUniqueId",
            Protocol::Usn { .. } => "objectGUID",
        }
    }

    /// Counts from the last listing. No server reports an entry that moves to where we may not
    /// read, nor 389 DS a role that we may not read, though that can lock its members.
    pub fn may_have_missed_changes(&self) -> bool {
        self.has_new_cookie || matches!(self.protocol, Protocol::PersistentSearch)
    }

    pub fn note_listing(&mut self) {
        (self.needs_listing, self.has_new_cookie) = (false, false);
    }

    /// Waits up to `limit` for notices.
    pub fn next(&mut self, session: &mut Session, limit: Duration) -> Result<Vec<Notice>, Failure> {
        let Protocol::Usn { asked_at, .. } = self.protocol else {
            let messages = session.take_queued(limit)?;
            return messages.iter().filter_map(|it| self.notice_in(it).transpose()).collect();
        };
        sleep(USN_PERIOD.saturating_sub(asked_at.elapsed()).min(limit));
        if asked_at.elapsed() < USN_PERIOD {
            return Ok(Vec::new());
        }
        self.flush(session, USN_PERIOD * 10)
    }

    /// The notices of all changes until now. A server that is silent for `limit` counts as gone.
    pub fn flush(
        &mut self,
        session: &mut Session,
        limit: Duration,
    ) -> Result<Vec<Notice>, Failure> {
        let id_attribute = self.id_attribute();
        session.set_timeout(Some(limit.max(USN_PERIOD)));
        let Protocol::Usn { bases, highest, asked_at } = &mut self.protocol else {
            let has_new_cookie = self.probe(session)?;
            session.set_timeout(None);
            let notices = self.next(session, Duration::ZERO)?;
            self.needs_listing |= !mem::take(&mut self.has_received) && has_new_cookie;
            self.has_new_cookie |= has_new_cookie;
            return Ok(notices);
        };
        let (first, last) = (*highest + 1, highest_usn(session)?);
        session.set_timeout(None);
        (*highest, *asked_at) = (last, Instant::now());
        let mut notices = Vec::new();
        for base in bases.iter().filter(|_| first <= last) {
            let filter = filter::parse(&format!("(&({USN}>={first})({USN}<={last}))"))?;
            let add = |all: &mut Vec<_>, it: &Entry<'_>| all.push(Notice::of(it, id_attribute));
            let search = Search { base, scope: Scope::Sub, filter };
            notices.extend(session.search(&search, &["objectClass", id_attribute], &add)?.items);
        }
        // Each number that no entry has may be a deletion's.
        self.needs_listing |=
            last + 1 - first != notices.len() as i64 || (bases.len() > 1 && first <= last);
        Ok(notices)
    }

    fn new(protocol: Protocol) -> Self {
        Self { protocol, needs_listing: false, has_received: false, has_new_cookie: false }
    }

    fn by_usn(
        session: &mut Session<'_>,
        jobs: &[Job<'_>],
        bases: BTreeSet<Bytes>,
    ) -> Result<Result<Self, String>, Failure> {
        let highest = highest_usn(session)?;
        let add = |is_hidden: &mut bool, it: &Entry<'_>| *is_hidden |= it.first(USN).is_none();
        for job in jobs {
            if session.search(&job.search, &[USN], &add)?.items {
                let why = format!("the bind account may not read {USN}, which tells of changes");
                return Ok(Err(why));
            }
        }
        Ok(Ok(Self::new(Protocol::Usn { bases, highest, asked_at: Instant::now() })))
    }

    /// Sends a persistent request for each base.
    fn listen(
        mut self,
        session: &mut Session<'_>,
        bases: &BTreeSet<Bytes>,
    ) -> Result<Result<Self, String>, Failure> {
        for base in bases {
            let control = if let Protocol::ContentSync { cookies } = &self.protocol {
                let refresh_and_persist = number(ENUMERATED, 3);
                control(SYNC_REQUEST, true, &[refresh_and_persist, cookies[base].clone()])
            } else {
                let (every_change, yes) = (number(INTEGER, 15), element(BOOLEAN, &[0xff]));
                control(PERSISTENT_SEARCH, true, &[every_change, yes.clone(), yes])
            };
            let search = Search { base, scope: Scope::Sub, filter: filter::parse(EVERY_ENTRY)? };
            let request = search.encode(&["objectClass", HAS_CHILDREN, self.id_attribute()], 0);
            session.send_persistent(&[request, control].concat())?;
        }
        // The server works on our requests side by side, so these get time to begin or to fail.
        Ok(match self.next(session, Duration::from_millis(100)) {
            Err(Failure::Permanent(refusal)) => Err(format!("{refusal:#}")),
            notices => Ok(notices.map(|_| Self { needs_listing: false, ..self })?),
        })
    }

    /// Makes the server answer, and says whether a cookie has changed.
    fn probe(&mut self, session: &mut Session<'_>) -> Result<bool, Failure> {
        let Protocol::ContentSync { cookies } = &mut self.protocol else {
            return session.finds(&Search::of_entry(b"")).map(|_| false);
        };
        let mut has_changed = false;
        for (base, cookie) in cookies {
            let current = current_cookie(session, base)?.unwrap_or_default();
            has_changed |= mem::replace(cookie, current) != *cookie;
        }
        Ok(has_changed)
    }

    fn notice_in(&mut self, message: &[u8]) -> Result<Option<Notice>, Failure> {
        let reply = Reply::decode(message).ok_or_else(malformed)?;
        match reply.tag {
            SEARCH_ENTRY => {
                self.has_received = true;
                Ok(Some(Notice::decode(&reply, self.id_attribute())?))
            }
            SEARCH_DONE => {
                let result = reply.result()?;
                if result.code != REFRESH_REQUIRED {
                    result.check(LISTENING)?;
                }
                Err(Failure::Temporary(anyhow!("the server has stopped telling of changes"), None))
            }
            // Of RFC 4533's intermediate messages, only the set of ids stands for entries.
            INTERMEDIATE_RESPONSE => {
                let value = Elements(reply.content).find(|&(tag, _)| tag == 0x81);
                self.needs_listing |= value.is_some_and(|(_, value)| value.first() == Some(&0xa3));
                Ok(None)
            }
            _ => Ok(None),
        }
    }
}

/// The whole database if we may see it, since a filter can name a group that lies anywhere.
fn widest_base(session: &mut Session, base: &[u8], contexts: &[Bytes]) -> Result<Bytes, Failure> {
    let origin = dn::normal(base);
    let depth = |context: &Bytes| dn::depth_below(&dn::normal(context), &origin);
    Ok(match contexts.iter().filter_map(|it| Some((depth(it)?, it))).min() {
        Some((_, context)) if session.finds(&Search::of_entry(context))? => context.clone(),
        _ => base.into(),
    })
}

fn highest_usn(session: &mut Session<'_>) -> Result<i64, Failure> {
    let read = |root: &Entry<'_>| integer(root.first(HIGHEST_USN)?);
    let highest = session.read_entry(&Search::of_entry(b""), &[HIGHEST_USN], read)?.flatten();
    let highest = highest.filter(|it| (0..i64::MAX).contains(it));
    Ok(highest.with_context(|| format!("the server does not show {HIGHEST_USN}"))?)
}

/// The BER of the cookie that stands for now, or `None` if the server lacks RFC 4533. Without one
/// it would first send every entry, and under a size limit that paging does not lift.
fn current_cookie(session: &mut Session<'_>, base: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
    let refresh_only = control(SYNC_REQUEST, true, &[number(ENUMERATED, 1)]);
    session.send(&[Search::of_entry(base).encode(&[NO_ATTRIBUTES], 0), refresh_only].concat())?;
    loop {
        let reply @ Reply { tag: SEARCH_DONE, .. } = session.receive()? else { continue };
        let result = reply.result()?;
        // A base that is wrong, or a server that is busy, fails a sync too.
        if matches!(result.code, 32 | 34 | 51 | 52) {
            result.check(LISTENING)?;
        }
        let done = reply.control(SYNC_DONE).flatten().filter(|_| result.code == 0);
        let cookie = done.map(|mut done| done.find(|&(tag, _)| tag == OCTETS));
        return Ok(cookie.map(|it| it.map_or(Vec::new(), |(tag, it)| element(tag, it))));
    }
}
