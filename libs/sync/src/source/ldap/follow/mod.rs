//! Keeping a copy of what the searches give, and fetching only the entries that change.
//!
//! A notice says only which entry has changed. That is then read as a full sync would read it, so
//! the server's own filters and access rules decide. All goes over one connection: behind a load
//! balancer, a second could reach a replica that does not have the change yet.

mod mirror;
mod notice;
mod subscription;

use std::cell::Cell;
use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nsscache_common::Map;
use nsscache_common::clock::now;
use nsscache_net::Failure;

use super::dn;
use super::fetch::Fetched;
use super::job::{self, Job};
use super::server::{PATIENCE, Replica, Server};
use super::session::Session;
use super::state::Root;
use crate::progress::Progress;
use crate::source::bounds::Bounds;
use crate::source::directory::Directory;
use crate::source::parallel;
use crate::source::plan::Request;
use mirror::{Dns, Mirror};
pub use notice::Revoked;
use notice::{Kind, Notice};
use subscription::Subscription;

/// A burst is over after this long with no notice, and is cut off after the longer time.
const QUIET_TIME: Duration = Duration::from_millis(200);
const LONGEST_BURST: Duration = Duration::from_secs(2);

/// Of more notices at once, the rest wait for the generation, since each costs a request.
const MAX_LOOKS_AHEAD: usize = 200;

/// Is told of revocations as soon as they are noticed.
pub type SendAhead<'a> = &'a (dyn Fn(Vec<Revoked>) + Sync);

/// With several servers, each is listened to for this long before the next.
const LISTENING_TIME: Duration = Duration::from_millis(250);

/// The end of a generation is noticed within this.
const BRIEFLY: Duration = Duration::from_millis(50);

/// To spare the server, the pause after a listing of all names lasts this many times as long.
const LISTING_PAUSE_FACTOR: u32 = 10;

/// A server that can miss changes is listed this often. The default is the timer's five minutes.
const HEARTBEATS_PER_LISTING: u32 = 30;

/// After a notice, the trees that send none are read at once, and again after this long.
const COMPUTING_TIME: Duration = Duration::from_secs(1);

/// A further server that is down is tried again this often.
const RESTART_AFTER: Duration = Duration::from_secs(60);

/// Marks a follower's failure that may soon pass, and says what it was doing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub(crate) String);

pub struct FollowedServer<'a> {
    /// The name of the directory that it serves.
    pub directory: &'a str,
    /// Every change from before this is in the mirrors. Seconds since 1970.
    pub read_at: u64,
    uri: String,
    session: Session<'a>,
    subscription: Subscription,
    mirrors: Vec<Mirror<'a>>,
    unread: Vec<Unread<'a>>,
    /// The searches of a further server that is down. Only a new start tries it again.
    absent: Vec<Unread<'a>>,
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
    /// What has come while a generation was being written.
    waiting: Vec<Notice>,
    /// It comes with what starts this directory's origins in the ledger.
    pub ahead: Option<(SendAhead<'a>, String)>,
}

/// A search that the server fails, and why. It is tried again with the computed trees.
type Unread<'a> = (Job<'a>, String);

#[derive(Default)]
struct Mirrors<'a> {
    mirrors: Vec<Mirror<'a>>,
    unread: Vec<Unread<'a>>,
}

impl<'a> Mirrors<'a> {
    /// A map that cannot be read must hold up no news of the users.
    fn add(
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
            mirror => self.mirrors.push(mirror?),
        }
        Ok(())
    }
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
        let mut server = Server::read(&jobs[0].settings, progress)?;
        // Our caller tries again, and sooner.
        (server.retry.attempts, server.is_in_a_hurry) = (1, is_awaited || may_fail);
        let open = |replica: &Replica<'_>| {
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
            Ok(Ok((replica.uri.to_owned(), session, subscription, mirrors, read_at)))
        };
        let is_temporary = Cell::new(false);
        let note = |it: &Failure| is_temporary.set(matches!(it, Failure::Temporary(..)));
        let opened = server.with_replica(bounds, progress, |it| open(it).inspect_err(note));
        let doing = job::describe(&jobs);
        let (uri, session, subscription, Mirrors { mirrors, unread }, read_at) = match opened {
            Ok(Ok(opened)) => opened,
            Ok(Err(why)) => return Ok(Err(why)),
            Err(error) if may_fail => {
                servers[0]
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
            uri,
            session,
            subscription,
            mirrors,
            unread,
            absent: Vec::new(),
            started: Instant::now(),
            heartbeat: request.config.heartbeat()?,
            needs_second_listing: false,
            last_listing: Instant::now(),
            listing_time: Duration::ZERO,
            last_moved: Dns::new(),
            computed: Computed { at: Instant::now(), took: Duration::ZERO, read_at, due: 0 },
            is_awaited: is_awaited || may_fail || server.has_standby(),
            waiting: Vec::new(),
            ahead: None,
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
            let bursts = servers.iter_mut().map(|it| it.run(FollowedServer::collect_burst));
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
        has_changed |= server.run(|server| server.catch_up(notices.next().unwrap_or_default()))?;
    }
    Ok(has_changed)
}

impl FollowedServer<'_> {
    pub fn fetched(&self) -> Vec<Fetched> {
        let mut all = parallel::map(self.mirrors.iter(), Mirror::fetched);
        all.extend(self.unread.iter().chain(&self.absent).map(|(job, why)| Fetched {
            directory: Directory::failed(job.maps(), &anyhow!("{why}")),
            ..Fetched::default()
        }));
        all
    }

    /// Gives `work` the limits of a whole run, and names the server in its errors.
    fn run<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T, Failure>) -> Result<T> {
        self.session.bounds.restart();
        self.session.set_timeout(None);
        work(self).map_err(|failure| match (failure, format!("following {}", self.uri)) {
            (Failure::Temporary(error, _), doing) => error.context(Unreachable(doing)),
            (Failure::OfThisServer(it) | Failure::Permanent(it), doing) => it.context(doing),
        })
    }

    /// Sends revocations ahead for a moment, and leaves all else to the next [`wait`].
    pub fn listen(&mut self) -> Result<()> {
        let notices = self.run(|server| server.next_notices(BRIEFLY))?;
        self.waiting.extend(notices);
        Ok(())
    }

    pub fn may_revoke(&self) -> bool {
        self.mirrors.iter().any(|it| it.may_revoke)
    }

    pub fn note_generation(&mut self) {
        self.mirrors.iter_mut().for_each(|it| it.may_revoke = false);
    }

    fn next_notices(&mut self, limit: Duration) -> Result<Vec<Notice>, Failure> {
        let notices = self.subscription.next(&mut self.session, limit)?;
        self.look_ahead(&notices).map(|()| notices)
    }

    fn look_ahead(&mut self, notices: &[Notice]) -> Result<(), Failure> {
        let Some((send, tag)) = self.ahead.as_ref().filter(|_| !notices.is_empty()) else {
            return Ok(());
        };
        self.session.set_timeout(None);
        let mut all = Vec::new();
        for notice in notices.iter().take(MAX_LOOKS_AHEAD) {
            for mirror in &self.mirrors {
                all.extend(mirror.revoked_by(&mut self.session, notice)?);
            }
        }
        all.iter_mut().for_each(|it| it.origin = [tag.as_bytes(), &it.origin].concat());
        if !all.is_empty() {
            send(all);
        }
        Ok(())
    }

    fn has_work(&self) -> bool {
        self.is_listing_due()
            || self.is_computed_due()
            || self.mirrors.iter().any(Mirror::has_timed_change)
    }

    /// The entries behind such a tree may be hidden from us, so it is also read at each heartbeat.
    fn is_computed_due(&self) -> bool {
        let Computed { at, took, due, .. } = self.computed;
        let pause = [self.heartbeat, COMPUTING_TIME, Duration::ZERO][usize::from(due)];
        (self.mirrors.iter().any(Mirror::may_be_computed) || !self.unread.is_empty())
            && at.elapsed() >= pause.min(self.heartbeat).max(took * LISTING_PAUSE_FACTOR)
    }

    fn read_computed(&mut self, moved: &mut Dns) -> Result<bool, Failure> {
        let (start, read_at, mut has_changed) = (Instant::now(), now(), false);
        for mirror in self.mirrors.iter_mut().filter(|it| it.may_be_computed()) {
            has_changed |= mirror.refresh_all(&mut self.session, moved)?;
        }
        let mut again = Mirrors::default();
        for (job, _) in mem::take(&mut self.unread) {
            let root = Root::read(&mut self.session)?;
            again.add(&mut self.session, &job, self.subscription.id_attribute(), &root)?;
        }
        has_changed |= !again.mirrors.is_empty();
        self.mirrors.extend(again.mirrors);
        self.unread = again.unread;
        let due = self.computed.due.saturating_sub(1);
        self.computed = Computed { at: Instant::now(), took: start.elapsed(), read_at, due };
        Ok(has_changed)
    }

    fn is_listing_due(&self) -> bool {
        let since = self.last_listing.elapsed();
        (self.subscription.needs_listing && since >= self.listing_time * LISTING_PAUSE_FACTOR)
            || (self.subscription.may_have_missed_changes()
                && since >= self.heartbeat * HEARTBEATS_PER_LISTING)
    }

    fn collect_burst(&mut self) -> Result<Vec<Notice>, Failure> {
        let mut all = mem::take(&mut self.waiting);
        if all.is_empty() {
            all = self.next_notices(LISTENING_TIME)?;
        }
        let (start, mut last) = (Instant::now(), Instant::now());
        while !all.is_empty() && last.elapsed() < QUIET_TIME && start.elapsed() < LONGEST_BURST {
            let more = self.next_notices(QUIET_TIME)?;
            if !more.is_empty() {
                last = Instant::now();
            }
            all.extend(more);
        }
        Ok(all)
    }

    fn catch_up(&mut self, mut notices: Vec<Notice>) -> Result<bool, Failure> {
        if let Some((_, why)) =
            self.absent.first().filter(|_| self.started.elapsed() > RESTART_AFTER)
        {
            return Err(Failure::Temporary(anyhow!("starting anew, since {why}"), None));
        }
        let (asked_at, mut moved) = (now(), Dns::new());
        let patience = if self.is_awaited { self.heartbeat.min(PATIENCE) } else { self.heartbeat };
        let last = self.subscription.flush(&mut self.session, patience)?;
        self.look_ahead(&last)?;
        notices.extend(mem::take(&mut self.waiting).into_iter().chain(last));
        let mut has_changed = self.apply_notices(&notices, &mut moved)?;
        self.computed.due = if notices.is_empty() { self.computed.due } else { 2 };
        if self.is_computed_due() {
            has_changed |= self.read_computed(&mut moved)?;
        }
        if self.is_listing_due() {
            let start = Instant::now();
            has_changed |= self.refresh(&mut moved, |it, session| it.differences(session))?;
            (self.last_listing, self.listing_time) = (Instant::now(), start.elapsed());
            self.subscription.note_listing();
        }
        // A server that keeps members by reference changes their groups without a notice.
        moved.extend(mem::replace(&mut self.last_moved, moved.clone()));
        if !moved.is_empty() {
            has_changed |=
                self.refresh(&mut Dns::new(), |it, session| it.groups_of(session, &moved))?;
        }
        // Another run may have seen these changes, and a mirror that they left alone is not behind.
        for mirror in self.mirrors.iter_mut().filter(|_| has_changed || !notices.is_empty()) {
            mirror.renew_reading(&mut self.session)?;
        }
        if !self.subscription.needs_listing {
            let has_computed = self.mirrors.iter().any(Mirror::may_be_computed);
            self.read_at =
                if has_computed { self.computed.read_at.min(asked_at) } else { asked_at };
        }
        Ok(has_changed)
    }

    /// Reads the entries that the notices name, and asks for a listing if others may have changed.
    fn apply_notices(&mut self, notices: &[Notice], moved: &mut Dns) -> Result<bool, Failure> {
        let was_known = Vec::from_iter(notices.iter().map(|notice| self.has(&notice.dn)));
        let has_changed = self.refresh(moved, |mirror, _| Ok(mirror.affected_by(notices)))?;
        let has_ids = self.mirrors.iter().all(Mirror::has_ids);
        let depends_on_groups = self.mirrors.iter().any(|it| it.job.depends_on_groups());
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
        self.subscription.needs_listing |= needs_listing || self.needs_second_listing;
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
        for mirror in &mut self.mirrors {
            let dns = select(mirror, &mut self.session)?;
            has_changed |= mirror.refresh(&mut self.session, dns, moved)?;
        }
        Ok(has_changed)
    }

    fn has(&self, dn: &[u8]) -> bool {
        let origin = dn::normal(dn);
        self.mirrors.iter().any(|mirror| mirror.has(&origin))
    }
}
