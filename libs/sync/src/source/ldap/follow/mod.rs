//! Keeping a copy of what the searches give, and fetching only the entries that change.
//!
//! A notice says only which entry has changed. That is then read as a full sync would read it, so
//! the server's own filters and access rules decide. All goes over one connection: behind a load
//! balancer, a second could reach a replica that does not have the change yet.

mod mirror;
mod notices;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use std::{mem, panic, thread};

use anyhow::Result;
use nsscache_generation::now;
use nsscache_net::Failure;

use super::plan::{self, Job};
use super::server::{Replica, Server};
use super::session::Session;
use super::{Harvest, dn, fetching};
use crate::progress::Progress;
use crate::source::Unreachable;
use crate::source::Wanted;
use crate::source::bounds::Bounds;
use crate::source::directory::Bytes;
use mirror::Mirror;
use notices::{Kind, Notice, Notices};

/// A burst is over after this long with no notice, and is cut off after the longer time.
const LULL: Duration = Duration::from_millis(200);
const LONGEST_BURST: Duration = Duration::from_secs(2);

/// With several servers, each is listened to for this long in turn.
const TURN: Duration = Duration::from_millis(250);

/// Listing all names may keep the server busy for one part in this many.
const LISTING_SHARE: u32 = 10;

/// Where a server can miss changes. By default that makes five minutes, as the timer has.
const HEARTBEATS_A_LISTING: u32 = 30;

pub struct Followed<'a> {
    uri: String,
    jobs: Vec<Job<'a>>,
    session: Session<'a>,
    notices: Notices,
    /// One for each job.
    mirrors: Vec<Mirror>,
    /// Every change from before this is in the mirrors. Seconds since 1970.
    pub read_at: u64,
    heartbeat: Duration,
    /// Whether something may have changed that only a listing of all names shows.
    owes_listing: bool,
    owes_second_listing: bool,
    last_listing: Instant,
    listing_time: Duration,
    /// The DNs that came or went last time. A server can take a moment to mend their groups.
    second_looks: BTreeSet<Bytes>,
}

/// Or else why a server cannot be followed.
pub fn start<'a>(
    wanted: &Wanted<'a>,
    bounds: &'a Bounds,
    progress: &dyn Progress,
) -> Result<Result<Vec<Followed<'a>>, String>> {
    let mut servers = Vec::new();
    for jobs in plan::jobs(wanted)? {
        let mut server = Server::read(&jobs[0].settings, progress)?;
        // Our caller tries again, and sooner.
        server.retry.attempts = 1;
        let open = |replica: &Replica<'_>| {
            let (mut session, read_at) = (server.connect(replica, bounds)?, now());
            // First, so that nothing that changes during the reading is missed.
            let notices = match Notices::start(&mut session, &jobs)? {
                Ok(notices) => notices,
                Err(why) => return Ok(Err(format!("{}: {why}", replica.uri))),
            };
            let read = |job| Mirror::read(&mut session, job, notices.id_attribute());
            let mirrors = jobs.iter().map(read).collect::<Result<Vec<_>, _>>()?;
            Ok(Ok((replica.uri.to_owned(), session, notices, mirrors, read_at)))
        };
        let may_pass = Cell::new(false);
        let opened = server.with_replica(bounds, progress, |replica| {
            open(replica)
                .inspect_err(|failure| may_pass.set(matches!(failure, Failure::Temporary(..))))
        });
        let (uri, session, notices, mirrors, read_at) = match opened {
            Ok(Ok(opened)) => opened,
            Ok(Err(why)) => return Ok(Err(why)),
            Err(error) if may_pass.get() => return Err(error.context(Unreachable(fetching(&jobs)))),
            Err(error) => return Err(error.context(fetching(&jobs))),
        };
        servers.push(Followed {
            uri,
            jobs,
            session,
            notices,
            mirrors,
            read_at,
            heartbeat: wanted.config.heartbeat()?,
            owes_listing: false,
            owes_second_listing: false,
            last_listing: Instant::now(),
            listing_time: Duration::ZERO,
            second_looks: BTreeSet::new(),
        });
    }
    catch_up(&mut servers, Vec::new())?;
    Ok(Ok(servers))
}

/// Says whether the mirrors have changed.
pub fn wait(servers: &mut [Followed<'_>], limit: Duration) -> Result<bool> {
    let start = Instant::now();
    loop {
        let mut heard = Vec::new();
        let is_due = loop {
            let is_due = start.elapsed() >= limit;
            if is_due || servers.iter().any(Followed::has_work) {
                break is_due;
            }
            heard = servers
                .iter_mut()
                .map(|server| server.named(Followed::burst))
                .collect::<Result<_>>()?;
            if heard.iter().any(|notices: &Vec<_>| !notices.is_empty()) {
                break false;
            }
        };
        let has_changed = catch_up(servers, heard)?;
        if has_changed || is_due {
            return Ok(has_changed);
        }
    }
}

fn catch_up(servers: &mut [Followed<'_>], heard: Vec<Vec<Notice>>) -> Result<bool> {
    let (mut heard, mut has_changed) = (heard.into_iter(), false);
    for server in servers {
        let notices = heard.next().unwrap_or_default();
        has_changed |= server.named(|server| server.catch_up(notices))?;
    }
    Ok(has_changed)
}

impl Followed<'_> {
    pub fn harvests(&self) -> Vec<Harvest> {
        let of_jobs = self.jobs.iter().zip(&self.mirrors);
        thread::scope(|scope| {
            let threads: Vec<_> =
                of_jobs.map(|(job, it)| scope.spawn(|| it.harvest(job))).collect();
            let joined = threads.into_iter().map(|thread| thread.join());
            joined.map(|harvest| harvest.unwrap_or_else(|it| panic::resume_unwind(it))).collect()
        })
    }

    fn named<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Failure>) -> Result<T> {
        self.session.bounds.restart();
        self.session.set_patience(None);
        work(self).map_err(|failure| match (failure, format!("following {}", self.uri)) {
            (Failure::Temporary(error, _), doing) => error.context(Unreachable(doing)),
            (Failure::OfThisServer(error) | Failure::Permanent(error), doing) => {
                error.context(doing)
            }
        })
    }

    fn has_work(&self) -> bool {
        self.is_listing_due() || self.mirrors.iter().any(Mirror::is_overtaken_by_time)
    }

    fn is_listing_due(&self) -> bool {
        let since = self.last_listing.elapsed();
        (self.owes_listing && since >= self.listing_time * LISTING_SHARE)
            || (self.notices.may_have_missed_changes()
                && since >= self.heartbeat * HEARTBEATS_A_LISTING)
    }

    fn burst(&mut self) -> Result<Vec<Notice>, Failure> {
        let mut all = self.notices.next(&mut self.session, TURN, &mut self.owes_listing)?;
        let (start, mut last) = (Instant::now(), Instant::now());
        while !all.is_empty() && last.elapsed() < LULL && start.elapsed() < LONGEST_BURST {
            let more = self.notices.next(&mut self.session, LULL, &mut self.owes_listing)?;
            if !more.is_empty() {
                last = Instant::now();
            }
            all.extend(more);
        }
        Ok(all)
    }

    fn catch_up(&mut self, mut notices: Vec<Notice>) -> Result<bool, Failure> {
        let asked_at = now();
        notices.extend(self.notices.flush(
            &mut self.session,
            self.heartbeat,
            &mut self.owes_listing,
        )?);
        // The server takes a moment to apply a role, so that gets a second listing.
        self.owes_listing |= mem::take(&mut self.owes_second_listing);
        let mut moved = BTreeSet::new();
        let mut has_changed = false;

        let origins: Vec<_> = notices.iter().map(|notice| dn::normal(&notice.dn)).collect();
        let was_known: Vec<_> =
            origins.iter().map(|it| self.mirrors.iter().any(|mirror| mirror.has(it))).collect();
        for (job, mirror) in self.jobs.iter().zip(&mut self.mirrors) {
            let suspects = mirror.suspects(job, &notices);
            has_changed |= mirror.refresh(&mut self.session, job, suspects, &mut moved)?;
        }
        let has_ids = self.mirrors.iter().all(Mirror::has_ids);
        let is_by_group = self.jobs.iter().any(Job::depends_on_groups);
        for ((notice, origin), was_known) in notices.iter().zip(&origins).zip(was_known) {
            let is_known = was_known || self.mirrors.iter().any(|mirror| mirror.has(origin));
            // It may have had another name, under which we still have it.
            let is_traceable =
                was_known || notice.old_dn.is_some() || (has_ids && notice.id.is_some());
            self.owes_second_listing |= notice.kind == Kind::Rule;
            self.owes_listing |= !is_traceable
                || match notice.kind {
                    Kind::Leaf => false,
                    Kind::Rule => true,
                    Kind::Group => is_by_group,
                    // A branch takes all that is below it along.
                    Kind::Other => is_by_group || !(is_known || notice.is_deleted),
                };
        }

        if self.is_listing_due() {
            let start = Instant::now();
            for (job, mirror) in self.jobs.iter().zip(&mut self.mirrors) {
                let suspects = mirror.differences(&mut self.session, job)?;
                has_changed |= mirror.refresh(&mut self.session, job, suspects, &mut moved)?;
            }
            (self.owes_listing, self.last_listing) = (false, Instant::now());
            self.listing_time = start.elapsed();
            self.notices.note_listing();
        }
        // A server that keeps members by reference changes their groups without a notice.
        moved.extend(mem::replace(&mut self.second_looks, moved.clone()));
        for (job, mirror) in self.jobs.iter().zip(&mut self.mirrors).filter(|_| !moved.is_empty()) {
            let groups = mirror.groups_that_list(&mut self.session, job, &moved)?;
            has_changed |= mirror.refresh(&mut self.session, job, groups, &mut BTreeSet::new())?;
        }
        if !self.owes_listing {
            self.read_at = asked_at;
        }
        Ok(has_changed)
    }
}
