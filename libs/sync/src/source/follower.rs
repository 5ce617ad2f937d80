//! A copy of the directories that their servers keep up to date.

use std::collections::BTreeSet;
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};
use std::{panic, thread};

use anyhow::{Result, anyhow};
use nsscache_common::clock::now;

use super::background::{Background, GRACE, StillReading};
use super::bounds::Bounds;
use super::directory::{Directory, Origin};
use super::entra::{Inbox, Tenant};
use super::ldap;
use super::ldap::follow::{self, FollowedServer, Mirror, Mirrors, Unreachable};
use super::mirrored::{Edited, Mirrored};
use super::plan::{self, Source};
use super::revoked::SendAhead;
use super::snapshot::{Snapshot, Sources};
use crate::config::Config;
use crate::progress::Progress;

/// The pause between attempts to reach one of several directories.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// How often a directory that is being read is looked at.
const TICK: Duration = Duration::from_millis(250);

/// While a generation is written, its end is noticed within this.
const BRIEFLY: Duration = Duration::from_millis(20);

/// To spare the server, a pause lasts this many times as long as the reading before it.
const PAUSE_FACTOR: u32 = 10;

/// After an error it is of no more use.
pub struct Follower<'a> {
    sources: Sources<'a>,
    bounds: &'a Bounds,
    /// The time between polls of a directory that reports no changes.
    period: Duration,
    servers: Vec<FollowedServer<'a>>,
    /// Each with the name of its directory.
    tenants: Vec<(&'a str, Tenant)>,
    inbox: Inbox<'a>,
    /// There is one for each directory, which is `None` if the directory is followed.
    polls: Vec<Option<Poll>>,
    send_ahead: Option<SendAhead<'a>>,
    /// Whether a directory has been read whole since the last generation.
    has_polled: bool,
}

struct Poll {
    /// It is `None` until the first reading ends.
    result: Option<Result<Directory, String>>,
    read_at: u64,
    next_at: Instant,
    running: Option<Background>,
    /// Whether it has been too slow to be followed, or to say that it cannot be.
    is_slow: bool,
}

impl<'a> Follower<'a> {
    /// Reads all directories. The inner error says why the only directory cannot be followed.
    pub fn start(
        sources @ Sources { config, .. }: Sources<'a>,
        bounds: &'a Bounds,
        period: Duration,
        send_ahead: Option<SendAhead<'a>>,
        progress: &dyn Progress,
    ) -> Result<Result<Self, String>> {
        let ((servers, tenants, polls, has_polled), inbox) =
            (Default::default(), Inbox::new(send_ahead));
        let mut follower = Self {
            sources,
            bounds,
            period,
            servers,
            tenants,
            inbox,
            polls,
            send_ahead,
            has_polled,
        };
        if config.merged.is_empty() {
            follower.polls.push(None);
            let outcome = follower.follow(config, progress)?;
            follower.await_tenants(None, progress);
            return Ok(outcome.map(|()| follower));
        }
        follower.polls = Vec::from_iter(config.directories().map(|_| None));
        for (rank, own) in config.directories().enumerate() {
            follower.follow_or_poll(rank, own, progress);
        }
        let end = Instant::now() + GRACE;
        follower
            .polls
            .iter_mut()
            .flatten()
            .for_each(|poll| _ = poll.collect(end, period, progress));
        follower.await_tenants(Some(end), progress);
        Ok(Ok(follower))
    }

    /// Waits up to about `limit` for a change that matters, and says whether there was one.
    pub fn wait(&mut self, limit: Duration, progress: &dyn Progress) -> Result<bool> {
        let (end, period) = (Instant::now() + limit, self.period);
        loop {
            let mut has_changed = self.inbox.take(progress);
            for (rank, own) in self.sources.config.directories().enumerate() {
                let Some(poll) = &mut self.polls[rank] else { continue };
                has_changed |= poll.collect(Instant::now(), period, progress);
                if poll.running.is_none() && poll.next_at <= Instant::now() {
                    has_changed |= self.follow_or_poll(rank, own, progress);
                }
            }
            self.has_polled |= has_changed;
            let next =
                |it: &Poll| if it.running.is_some() { Instant::now() + TICK } else { it.next_at };
            let has_both = !self.servers.is_empty() && !self.tenants.is_empty();
            let until = self.polls.iter().flatten().map(next);
            let until =
                until.chain(has_both.then(|| Instant::now() + TICK)).fold(end, Instant::min);
            if has_changed || self.listen(until.saturating_duration_since(Instant::now()))? {
                return Ok(true);
            } else if Instant::now() >= end {
                return Ok(false);
            }
        }
    }

    /// Has `write` make a generation of the copy, while another thread goes on sending revocations ahead.
    /// The error says that a directory was lost meanwhile.
    pub fn lend<T>(&mut self, write: impl FnOnce(&dyn Mirrored) -> T) -> (T, Result<()>) {
        let (read_at, (over, is_over)) = (self.read_at(), mpsc::channel::<()>());
        let split = self
            .servers
            .iter_mut()
            .map(|it| ((it.directory, &it.mirrors), (&mut it.listener, &it.mirrors)));
        let (servers, mut listeners): (Vec<_>, Vec<_>) = split.unzip();
        listeners.retain(|(listener, _)| listener.ahead.is_some());
        let (config, tenants, polls) = (self.sources.config, &self.tenants[..], &self.polls[..]);
        let (copy, inbox) = (Copied { config, servers, tenants, polls, read_at }, &mut self.inbox);
        let has_news = !listeners.is_empty() || !tenants.is_empty();
        let (written, listened) = thread::scope(|scope| {
            let listening = scope.spawn(move || {
                while has_news && is_over.try_recv() == Err(TryRecvError::Empty) {
                    inbox.listen(if listeners.is_empty() { BRIEFLY } else { Duration::ZERO });
                    listeners.iter_mut().try_for_each(|(it, mirrors)| it.listen(mirrors))?;
                }
                Ok(())
            });
            let written = write(&copy);
            drop(over);
            (written, listening.join().unwrap_or_else(|it| panic::resume_unwind(it)))
        });
        self.has_polled = false;
        self.servers
            .iter_mut()
            .flat_map(|it| &mut it.mirrors.read)
            .for_each(Mirror::note_generation);
        (written, listened.map_err(|error| self.lost(error)))
    }

    /// Whether some change since the last generation may take access away.
    pub fn may_revoke(&self) -> bool {
        self.has_polled
            || self.servers.iter().flat_map(|it| &it.mirrors.read).any(|it| it.may_revoke)
    }

    pub fn read_at(&self) -> u64 {
        let polled = self.polls.iter().flatten().filter(|it| matches!(it.result, Some(Ok(_))));
        let followed = self.servers.iter().map(|server| server.read_at);
        let followed = followed.chain(self.tenants.iter().filter_map(|it| it.1.read_at()));
        followed.chain(polled.map(|poll| poll.read_at)).min().unwrap_or_default()
    }

    /// With no `end`, each reading's own limits end the wait.
    fn await_tenants(&mut self, end: Option<Instant>, progress: &dyn Progress) {
        while self.tenants.iter().any(|it| it.1.is_in_its_first_round())
            && end.is_none_or(|end| Instant::now() < end)
        {
            self.inbox.listen(TICK);
            self.inbox.take(progress);
        }
    }

    /// Says whether an LDAP server has told of a change within `limit`. A tenant's news only ends the wait.
    fn listen(&mut self, limit: Duration) -> Result<bool> {
        if self.servers.is_empty() {
            self.inbox.listen(limit);
            return Ok(false);
        }
        follow::wait(&mut self.servers, limit).map_err(|error| self.lost(error))
    }

    /// The next start finds out which directory is lost, and goes on without that one.
    fn lost(&self, error: anyhow::Error) -> anyhow::Error {
        match &self.sources.config.merged[..] {
            [] => error,
            _ => error.context(Unreachable("one of the directories is lost".into())),
        }
    }

    /// The inner error says why the directory cannot be followed.
    fn follow(&mut self, own: &'a Config, progress: &dyn Progress) -> Result<Result<(), String>> {
        self.bounds.restart();
        let tag = if own.name() == self.sources.config.name() {
            String::new()
        } else {
            format!("[{}] ", own.name())
        };
        let servers = match &plan::for_directory(own, self.sources.config, self.sources.maps)?[..] {
            [(Source::Ldap, request)] => follow::start(
                request,
                !self.sources.config.merged.is_empty(),
                self.bounds,
                progress,
            )?,
            [(Source::Entra, request)] => {
                self.tenants.push((own.name(), Tenant::follow(request, &tag, &self.inbox)?));
                Ok(Vec::new())
            }
            [(Source::Scim, _)] => Err("SCIM has no way to tell of changes".into()),
            _ => Err(
                "only LDAP and Entra ID tell of changes, and not every map comes from one of them"
                    .into(),
            ),
        };
        Ok(servers.map(|mut servers| {
            servers
                .iter_mut()
                .for_each(|it| it.listener.ahead = self.send_ahead.map(|send| (send, tag.clone())));
            self.servers.extend(servers)
        }))
    }

    /// Says whether there is news of it at once. The others wait for an attempt to follow it, so a directory
    /// that has hung gets none until it has answered a poll.
    fn follow_or_poll(&mut self, rank: usize, own: &'a Config, progress: &dyn Progress) -> bool {
        let (start, last) = (Instant::now(), self.polls[rank].take());
        let (result, read_at, mut is_slow) =
            last.map_or((None, now(), false), |it| (it.result, it.read_at, it.is_slow));
        let mut poll = Poll { result, read_at, next_at: start, running: None, is_slow };
        if !is_slow || matches!(poll.result, Some(Ok(_))) {
            match self.follow(own, progress) {
                Ok(Ok(())) => return true,
                Ok(Err(why)) => {
                    let instead =
                        format!("reading all of it every {} s", self.period.as_secs_f64());
                    progress
                        .warn(&format!("the directory {}: {why}; {instead} instead", own.name()));
                }
                Err(error) if error.is::<Unreachable>() && start.elapsed() >= GRACE => {
                    is_slow = true
                }
                Err(error) => {
                    let pause = if error.is::<Unreachable>() {
                        RETRY_PAUSE.min(self.period)
                    } else {
                        self.period
                    };
                    (poll.result, poll.next_at) =
                        (Some(Err(format!("{error:#}"))), Instant::now() + pause);
                    self.polls[rank] = Some(poll);
                    return true;
                }
            }
        }
        self.polls[rank] =
            Some(Poll { running: Some(self.sources.in_background(rank)), is_slow, ..poll });
        false
    }
}

impl Poll {
    /// Says whether a reading has ended by `end`.
    fn collect(&mut self, end: Instant, period: Duration, progress: &dyn Progress) -> bool {
        let Some(result) = self.running.as_ref().and_then(|it| it.wait(end, progress)) else {
            return false;
        };
        let Some(Background { start, read_at, .. }) = self.running.take() else { return false };
        let pause =
            if result.is_ok() { period.max(start.elapsed() * PAUSE_FACTOR) } else { period };
        (self.result, self.read_at) = (Some(result.map_err(|error| format!("{error:#}"))), read_at);
        self.next_at = Instant::now() + pause;
        true
    }
}

/// What a follower has of the directories at one moment.
struct Copied<'s, 'a> {
    config: &'a Config,
    /// Each with the name of the directory that it serves.
    servers: Vec<(&'a str, &'s Mirrors<'a>)>,
    tenants: &'s [(&'a str, Tenant)],
    polls: &'s [Option<Poll>],
    read_at: u64,
}

impl Copied<'_, '_> {
    fn mirrors(&self) -> impl Iterator<Item = &Mirror<'_>> {
        self.servers.iter().flat_map(|(_, mirrors)| &mirrors.read)
    }
}

impl Mirrored for Copied<'_, '_> {
    fn read_at(&self) -> u64 {
        self.read_at
    }

    fn snapshot(&self, progress: &dyn Progress) -> Snapshot {
        let read = |(own, poll): (&Config, &Option<Poll>)| match poll {
            Some(Poll { result: None, .. }) => Err(StillReading.into()),
            Some(Poll { result: Some(result), .. }) => result.clone().map_err(|why| anyhow!(why)),
            None => {
                if let Some((_, tenant)) = self.tenants.iter().find(|it| it.0 == own.name()) {
                    return tenant.directory(progress);
                }
                let servers = self.servers.iter().filter(|it| it.0 == own.name());
                Ok(ldap::combine(servers.flat_map(|it| it.1.fetched()), progress))
            }
        };
        let directories = self.config.directories().zip(self.polls).map(read).collect();
        Snapshot { directories, read_at: self.read_at }
    }

    fn edited(&self) -> Option<Edited> {
        let mut all = self.tenants.is_empty().then(Edited::default)?;
        for mirror in self.mirrors() {
            all.origins.extend(mirror.edited()?.cloned());
        }
        self.mirrors().for_each(|it| all.before.append(it.fetched_before(&all.origins).directory));
        Some(all)
    }

    fn entries_at(&self, origins: &BTreeSet<Origin>, progress: &dyn Progress) -> Directory {
        ldap::combine(self.mirrors().map(|it| it.fetched_at(origins)), progress)
    }

    fn has_group(&self, origin: &[u8]) -> bool {
        self.mirrors().any(|it| it.has_group(origin))
    }

    fn groups_naming(&self, members: &[&[u8]]) -> Vec<Origin> {
        self.mirrors().flat_map(|it| it.groups_naming(members)).collect()
    }
}
