//! Keeping a copy of what the searches give, and fetching only the entries that change.
//!
//! A notice says only which entry has changed. That is then read as a full sync would read it, so
//! the server's own filters and access rules decide. All goes over one connection: behind a load
//! balancer, a second could reach a replica that does not have the change yet.

mod listener;
mod mirror;
mod mirrors;
mod notice;
mod stored;
mod subscription;

use std::cell::Cell;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nsscache_common::clock::now;
use nsscache_net::Failure;

use super::dn;
use super::job;
use super::server::{PATIENCE, Replica, Server};
use super::session::Session;
use super::state::Root;
use crate::progress::Progress;
use crate::source::bounds::Bounds;
use crate::source::plan::Request;
pub use listener::{Listener, Unreachable};
use mirror::Dns;
pub use mirror::Mirror;
pub use mirrors::Mirrors;
use notice::{Kind, Notice};
use subscription::Subscription;

/// To spare the server, the pause after a listing of all names lasts this many times as long.
const LISTING_PAUSE_FACTOR: u32 = 10;

/// A server that can miss changes is listed this often. The default is the timer's five minutes.
const HEARTBEATS_PER_LISTING: u32 = 30;

/// After a notice, the trees that send none are read at once, and again after this long.
const COMPUTING_TIME: Duration = Duration::from_secs(1);

/// A further server that is down is tried again this often.
const RESTART_AFTER: Duration = Duration::from_secs(60);

pub struct FollowedServer<'a> {
    /// The name of the directory that it serves.
    pub directory: &'a str,
    /// Every change from before this is in the mirrors. Seconds since 1970.
    pub read_at: u64,
    pub listener: Listener<'a>,
    pub mirrors: Mirrors<'a>,
    started: Instant,
    heartbeat: Duration,
    /// The server takes a moment to apply a role, so a change to one gets a second listing.
    needs_second_listing: bool,
    last_listing: Instant,
    listing_time: Duration,
    /// The DNs that came or went last time. A server can take a moment to update their groups.
    last_moved: Dns,
    computed: Computed,
    /// Whether another server or directory could do something while this one is silent.
    is_awaited: bool,
}

/// The last reading of the trees that may send no notices.
struct Computed {
    at: Instant,
    took: Duration,
    /// Seconds since 1970.
    read_at: u64,
    /// How many more readings are due because of a notice. The server can take a moment.
    due: u8,
}

/// The inner error says why a server cannot be followed. `is_awaited` says that other directories
/// wait meanwhile.
pub fn start<'a>(
    request: &Request<'a>,
    is_awaited: bool,
    bounds: &'a Bounds,
    progress: &dyn Progress,
) -> Result<Result<Vec<FollowedServer<'a>>, String>> {
    let mut servers = Vec::<FollowedServer<'_>>::new();
    for jobs in job::by_server(request)? {
        let may_fail = request.users.is_some() && !servers.is_empty();
        let mut server = Server::read(&jobs[0].settings, bounds, progress)?;
        // Our caller tries again, and sooner.
        (server.retry.attempts, server.is_in_a_hurry) = (1, is_awaited || may_fail);
        let open = |replica: &Replica| {
            let (mut session, read_at) = (server.connect(replica, bounds)?, now());
            // This comes first, so that nothing that changes during the reading is missed.
            let subscription = match Subscription::start(&mut session, &jobs)? {
                Ok(subscription) => subscription,
                Err(why) => return Ok(Err(format!("{}: {why}", replica.uri))),
            };
            // It answers, so it is at most slow.
            if may_fail && !is_awaited {
                session.configure_timeout(server.timelimit);
            }
            let (root, mut mirrors) = (Root::read(&mut session)?, Mirrors::default());
            for job in &jobs {
                mirrors.add(&mut session, job, subscription.id_attribute(), &root)?;
            }
            Ok(Ok((Listener::new(&replica.uri, session, subscription), mirrors, read_at)))
        };
        let is_temporary = Cell::new(false);
        let note = |it: &Failure| is_temporary.set(matches!(it, Failure::Temporary(..)));
        let opened = server.with_replica(bounds, progress, |it| open(it).inspect_err(note));
        let doing = job::describe(&jobs);
        let (listener, mirrors, read_at) = match opened {
            Ok(Ok(opened)) => opened,
            Ok(Err(why)) => return Ok(Err(why)),
            Err(error) if may_fail => {
                servers[0]
                    .mirrors
                    .absent
                    .extend(jobs.iter().map(|job| (job.clone(), format!("{error:#}"))));
                continue;
            }
            Err(error) if is_temporary.get() => return Err(error.context(Unreachable(doing))),
            Err(error) => return Err(error.context(doing)),
        };
        servers.push(FollowedServer {
            directory: request.config.name(),
            read_at,
            listener,
            mirrors,
            started: Instant::now(),
            heartbeat: request.config.heartbeat()?,
            needs_second_listing: false,
            last_listing: Instant::now(),
            listing_time: Duration::ZERO,
            last_moved: Dns::new(),
            computed: Computed { at: Instant::now(), took: Duration::ZERO, read_at, due: 0 },
            is_awaited: is_awaited || may_fail || server.has_standby(),
        });
    }
    catch_up(&mut servers, Vec::new())?;
    Ok(Ok(servers))
}

/// Waits up to about `limit`, and says whether the mirrors have changed.
pub fn wait(servers: &mut [FollowedServer<'_>], limit: Duration) -> Result<bool> {
    let start = Instant::now();
    loop {
        let (mut notices, is_over) = (Vec::new(), start.elapsed() >= limit);
        if !is_over && !servers.iter().any(FollowedServer::has_work) {
            let bursts = servers.iter_mut().map(|it| it.listener.collect_burst(&it.mirrors));
            notices = bursts.collect::<Result<_>>()?;
            if notices.iter().all(Vec::is_empty) {
                continue;
            }
        }
        let has_changed = catch_up(servers, notices)?;
        if has_changed || is_over {
            return Ok(has_changed);
        }
    }
}

/// `notices` has a list for each server, or is empty.
fn catch_up(servers: &mut [FollowedServer<'_>], notices: Vec<Vec<Notice>>) -> Result<bool> {
    let (mut notices, mut has_changed) = (notices.into_iter(), false);
    for server in servers {
        server.listener.restart_limits();
        let caught_up = server.catch_up(notices.next().unwrap_or_default());
        has_changed |= caught_up.map_err(|failure| server.listener.explain(failure))?;
    }
    Ok(has_changed)
}

impl FollowedServer<'_> {
    fn has_work(&self) -> bool {
        self.is_listing_due()
            || self.is_computed_due()
            || self.mirrors.read.iter().any(Mirror::has_timed_change)
    }

    /// The entries behind such a tree may be hidden from us, so it is also read at each heartbeat.
    fn is_computed_due(&self) -> bool {
        let Computed { at, took, due, .. } = self.computed;
        let pause = [self.heartbeat, COMPUTING_TIME, Duration::ZERO][usize::from(due)];
        (self.mirrors.read.iter().any(Mirror::may_be_computed) || !self.mirrors.unread.is_empty())
            && at.elapsed() >= pause.min(self.heartbeat).max(took * LISTING_PAUSE_FACTOR)
    }

    fn read_computed(&mut self, moved: &mut Dns) -> Result<bool, Failure> {
        let (start, read_at, mut has_changed) = (Instant::now(), now(), false);
        for mirror in self.mirrors.read.iter_mut().filter(|it| it.may_be_computed()) {
            has_changed |= mirror.refresh_all(&mut self.listener.session, moved)?;
        }
        let mut again = Mirrors::default();
        for (job, _) in mem::take(&mut self.mirrors.unread) {
            let root = Root::read(&mut self.listener.session)?;
            again.add(
                &mut self.listener.session,
                &job,
                self.listener.subscription.id_attribute(),
                &root,
            )?;
        }
        has_changed |= !again.read.is_empty();
        self.mirrors.read.extend(again.read);
        self.mirrors.unread = again.unread;
        let due = self.computed.due.saturating_sub(1);
        self.computed = Computed { at: Instant::now(), took: start.elapsed(), read_at, due };
        Ok(has_changed)
    }

    fn is_listing_due(&self) -> bool {
        let since = self.last_listing.elapsed();
        (self.listener.subscription.needs_listing
            && since >= self.listing_time * LISTING_PAUSE_FACTOR)
            || (self.listener.subscription.may_have_missed_changes()
                && since >= self.heartbeat * HEARTBEATS_PER_LISTING)
    }

    fn catch_up(&mut self, mut notices: Vec<Notice>) -> Result<bool, Failure> {
        if let Some((_, why)) =
            self.mirrors.absent.first().filter(|_| self.started.elapsed() > RESTART_AFTER)
        {
            return Err(Failure::Temporary(anyhow!("starting anew, since {why}"), None));
        }
        let (asked_at, mut moved) = (now(), Dns::new());
        let patience = if self.is_awaited { self.heartbeat.min(PATIENCE) } else { self.heartbeat };
        notices.extend(self.listener.flush(&self.mirrors, patience)?);
        // A role begins only in a generation whose reading is as late as its start.
        let has_news =
            !notices.is_empty() || self.mirrors.read.iter().any(Mirror::has_timed_change);
        let mut has_changed = self.apply_notices(&notices, &mut moved)?;
        self.computed.due = if has_news { 2 } else { self.computed.due };
        if self.is_computed_due() {
            has_changed |= self.read_computed(&mut moved)?;
        }
        if self.is_listing_due() {
            let start = Instant::now();
            has_changed |= self.refresh(&mut moved, |it, session| it.differences(session))?;
            (self.last_listing, self.listing_time) = (Instant::now(), start.elapsed());
            self.listener.subscription.note_listing();
        }
        // A server that keeps members by reference changes their groups without a notice.
        moved.extend(mem::replace(&mut self.last_moved, moved.clone()));
        if !moved.is_empty() {
            has_changed |=
                self.refresh(&mut Dns::new(), |it, session| it.groups_of(session, &moved))?;
        }
        // Another run may have seen these changes, and a mirror that they left alone is not behind.
        for mirror in self.mirrors.read.iter_mut().filter(|_| has_changed || !notices.is_empty()) {
            mirror.renew_reading(&mut self.listener.session)?;
        }
        if !self.listener.subscription.needs_listing {
            let has_computed = self.mirrors.read.iter().any(Mirror::may_be_computed);
            self.read_at =
                if has_computed { self.computed.read_at.min(asked_at) } else { asked_at };
        }
        Ok(has_changed)
    }

    /// Reads the entries that the notices name, and asks for a listing if others may have changed.
    fn apply_notices(&mut self, notices: &[Notice], moved: &mut Dns) -> Result<bool, Failure> {
        let was_known = Vec::from_iter(notices.iter().map(|notice| self.has(&notice.dn)));
        let has_changed = self.refresh(moved, |mirror, _| Ok(mirror.affected_by(notices)))?;
        let has_ids = self.mirrors.read.iter().all(Mirror::has_ids);
        let depends_on_groups = self.mirrors.read.iter().any(|it| it.job.depends_on_groups());
        let needs_listing = notices.iter().zip(was_known).any(|(it, was_known)| {
            // The entry may have had another name, under which we still have it.
            let is_traceable = was_known || it.old_dn.is_some() || (has_ids && it.id.is_some());
            let affects_others = match it.kind {
                Kind::Leaf => false,
                Kind::Role => true,
                Kind::Group => depends_on_groups,
                // A branch takes all that is below it along.
                Kind::Other => {
                    depends_on_groups || !(was_known || self.has(&it.dn) || it.is_deleted)
                }
            };
            !is_traceable || affects_others || it.has_children
        });
        self.listener.subscription.needs_listing |= needs_listing || self.needs_second_listing;
        self.needs_second_listing = notices.iter().any(|notice| notice.kind == Kind::Role);
        Ok(has_changed)
    }

    /// Has each mirror read anew the DNs that `select` picks from it.
    fn refresh(
        &mut self,
        moved: &mut Dns,
        select: impl Fn(&Mirror<'_>, &mut Session<'_>) -> Result<Dns, Failure>,
    ) -> Result<bool, Failure> {
        let mut has_changed = false;
        for mirror in &mut self.mirrors.read {
            let dns = select(mirror, &mut self.listener.session)?;
            has_changed |= mirror.refresh(&mut self.listener.session, dns, moved)?;
        }
        Ok(has_changed)
    }

    fn has(&self, dn: &[u8]) -> bool {
        let origin = dn::normal(dn);
        self.mirrors.read.iter().any(|mirror| mirror.has(&origin))
    }
}
