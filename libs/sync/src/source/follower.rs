//! A copy of the directories that their servers keep up to date.

use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nsscache_common::clock::now;

use super::bounds::Bounds;
use super::directory::Directory;
use super::ldap;
use super::ldap::follow::{self, FollowedServer, Unreachable};
use super::plan::{self, Source};
use super::snapshot::{Snapshot, Sources};
use crate::config::Config;
use crate::progress::Progress;

/// The pause between attempts to reach one of several directories.
const RETRY_PAUSE: Duration = Duration::from_secs(10);

/// The other directories wait while one is polled, so a pause lasts this many times as long.
const PAUSE_FACTOR: u32 = 10;

/// After an error it is of no more use.
pub struct Follower<'a> {
    sources: Sources<'a>,
    bounds: &'a Bounds,
    /// The time between polls of a directory that reports no changes.
    period: Duration,
    servers: Vec<FollowedServer<'a>>,
    /// There is one for each directory, which is `None` if the directory is followed.
    polls: Vec<Option<Poll>>,
}

struct Poll {
    result: Result<Directory, String>,
    read_at: u64,
    next_at: Instant,
}

impl<'a> Follower<'a> {
    /// Reads all directories. The inner error says why the only directory cannot be followed.
    pub fn start(
        sources @ Sources { config, .. }: Sources<'a>,
        bounds: &'a Bounds,
        period: Duration,
        progress: &dyn Progress,
    ) -> Result<Result<Self, String>> {
        let (servers, polls) = Default::default();
        let mut follower = Self { sources, bounds, period, servers, polls };
        if config.merged.is_empty() {
            follower.polls.push(None);
            return Ok(follower.follow(config, progress)?.map(|()| follower));
        }
        let polls = config.directories().map(|own| follower.follow_or_poll(own, progress));
        follower.polls = polls.collect();
        Ok(Ok(follower))
    }

    /// Waits up to about `limit` for a change that matters, and says whether there was one.
    pub fn wait(&mut self, limit: Duration, progress: &dyn Progress) -> Result<bool> {
        let time_left = |poll: &Poll| poll.next_at.saturating_duration_since(Instant::now());
        if self.listen(self.polls.iter().flatten().map(time_left).fold(limit, Duration::min))? {
            return Ok(true);
        }
        let is_due = |rank: usize| self.polls[rank].iter().any(|poll| time_left(poll).is_zero());
        let due = self.sources.config.directories().enumerate().find(|&(rank, _)| is_due(rank));
        if let Some((rank, own)) = due {
            self.polls[rank] = self.follow_or_poll(own, progress);
        }
        Ok(due.is_some())
    }

    pub fn read_at(&self) -> u64 {
        let polled = self.polls.iter().flatten().filter(|it| it.result.is_ok());
        let followed = self.servers.iter().map(|server| server.read_at);
        followed.chain(polled.map(|poll| poll.read_at)).min().unwrap_or_default()
    }

    pub fn snapshot(&self, progress: &dyn Progress) -> Result<Snapshot> {
        let read = |(own, poll): (&Config, &Option<Poll>)| match poll {
            Some(poll) => poll.result.clone().map_err(|why| anyhow!(why)),
            None => {
                let servers = self.servers.iter().filter(|it| it.directory == own.name());
                ldap::combine(own, servers.flat_map(FollowedServer::fetched), progress)
            }
        };
        let directories = self.sources.config.directories().zip(&self.polls).map(read).collect();
        Ok(Snapshot { directories, read_at: self.read_at() })
    }

    /// Says whether a followed directory has changed within `limit`.
    fn listen(&mut self, limit: Duration) -> Result<bool> {
        if self.servers.is_empty() {
            std::thread::sleep(limit);
            return Ok(false);
        }
        // The next start finds out which directory is lost, and goes on without that one.
        follow::wait(&mut self.servers, limit).map_err(|error| {
            match &self.sources.config.merged[..] {
                [] => error,
                _ => error.context(Unreachable("one of the directories is lost".into())),
            }
        })
    }

    /// The inner error says why the directory cannot be followed.
    fn follow(&mut self, own: &'a Config, progress: &dyn Progress) -> Result<Result<(), String>> {
        self.bounds.restart();
        let servers = match &plan::for_directory(own, self.sources.config, self.sources.maps)?[..] {
            [(Source::Ldap, request)] => follow::start(request, self.bounds, progress)?,
            [(Source::Scim, _)] => Err("SCIM has no way to tell of changes".into()),
            _ => Err("only LDAP tells of changes, and not every map comes from there".into()),
        };
        Ok(servers.map(|servers| self.servers.extend(servers)))
    }

    fn follow_or_poll(&mut self, own: &'a Config, progress: &dyn Progress) -> Option<Poll> {
        let (start, read_at) = (Instant::now(), now());
        let result = match self.follow(own, progress) {
            Ok(Ok(())) => return None,
            Ok(Err(why)) => {
                let instead = format!("reading all of it every {} s", self.period.as_secs_f64());
                progress.warn(&format!("the directory {}: {why}; {instead} instead", own.name()));
                self.sources.fetch_one(own, progress)
            }
            Err(error) => Err(error),
        };
        let is_temporary = result.as_ref().is_err_and(|error| error.is::<Unreachable>());
        let pause = if is_temporary { RETRY_PAUSE.min(self.period) } else { self.period };
        let next_at = Instant::now() + pause.max(start.elapsed() * PAUSE_FACTOR);
        Some(Poll { result: result.map_err(|error| format!("{error:#}")), read_at, next_at })
    }
}
