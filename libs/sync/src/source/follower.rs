//! A copy of the directories that their servers keep up to date.

use std::fmt;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use nsscache_common::Map;
use nsscache_generation::now;

use super::{Snapshot, Source, fetch, maps_of, plan};
use crate::config::Config;
use crate::progress::Progress;
use crate::source::bounds::Bounds;
use crate::source::directory::Directory;
use crate::source::ldap;
use crate::source::ldap::follow::{self, Followed};
use crate::source::map_files::Downloads;

/// Between attempts to reach one of several directories.
const PAUSE: Duration = Duration::from_secs(10);

/// The others wait while one is tried or polled, so that may take one part in this many.
const SHARE: u32 = 10;

/// Marks a follower's failure that may soon pass, and says what it was doing.
#[derive(Debug)]
pub struct Unreachable(pub(crate) String);

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// After an error it is of no more use.
pub struct Follower<'a> {
    config: &'a Config,
    maps: &'a [Map],
    bounds: &'a Bounds,
    downloads: &'a dyn Downloads,
    /// Between polls of a directory that tells of no changes.
    period: Duration,
    servers: Vec<Followed<'a>>,
    /// For each server, the rank of its directory.
    ranks: Vec<usize>,
    /// For each directory, unless it is followed.
    polled: Vec<Option<Polled>>,
}

struct Polled {
    last: Result<Directory, String>,
    read_at: u64,
    due: Instant,
}

impl<'a> Follower<'a> {
    /// Reads all of it, or else says why a lone directory cannot be followed.
    pub fn start(
        config: &'a Config,
        maps: &'a [Map],
        bounds: &'a Bounds,
        downloads: &'a dyn Downloads,
        period: Duration,
        progress: &dyn Progress,
    ) -> Result<Result<Self, String>> {
        let (servers, ranks, polled) = Default::default();
        let mut follower = Self { config, maps, bounds, downloads, period, servers, ranks, polled };
        if config.merged.is_empty() {
            follower.polled.push(None);
            return Ok(follower.follow(0, config, progress)?.map(|()| follower));
        }
        for (rank, own) in config.directories().enumerate() {
            let polled = follower.follow_or_poll(rank, own, progress);
            follower.polled.push(polled);
        }
        Ok(Ok(follower))
    }

    /// Waits up to about `limit` for a change that matters, and says whether there was one.
    pub fn wait(&mut self, limit: Duration, progress: &dyn Progress) -> Result<bool> {
        let next = self
            .polled
            .iter()
            .flatten()
            .map(|it| it.due.saturating_duration_since(Instant::now()))
            .min();
        let limit = next.map_or(limit, |next| next.min(limit));
        if self.servers.is_empty() {
            std::thread::sleep(limit);
        } else {
            // The next start finds out which it is, and goes on without that one.
            let lost = |error: anyhow::Error| match self.config.merged.is_empty() {
                true => error,
                false => error.context(Unreachable("one of the directories is lost".into())),
            };
            if follow::wait(&mut self.servers, limit).map_err(lost)? {
                return Ok(true);
            }
        }
        let is_due =
            |polled: &Option<Polled>| polled.as_ref().is_some_and(|it| it.due <= Instant::now());
        let Some((rank, own)) =
            self.config.directories().enumerate().find(|&(rank, _)| is_due(&self.polled[rank]))
        else {
            return Ok(false);
        };
        self.polled[rank] = self.follow_or_poll(rank, own, progress);
        Ok(true)
    }

    pub fn read_at(&self) -> u64 {
        let polled = self.polled.iter().flatten().filter(|it| it.last.is_ok()).map(|it| it.read_at);
        self.servers.iter().map(|server| server.read_at).chain(polled).min().unwrap_or_default()
    }

    pub fn snapshot(&self, progress: &dyn Progress) -> Result<Snapshot> {
        let read = |(rank, own): (usize, &Config)| match &self.polled[rank] {
            Some(polled) => polled.last.clone().map_err(|why| anyhow!(why)),
            None => {
                let servers = self.servers.iter().zip(&self.ranks).filter(|(_, its)| **its == rank);
                ldap::joined(own, servers.flat_map(|(server, _)| server.harvests()), progress)
            }
        };
        Ok(Snapshot {
            directories: self.config.directories().enumerate().map(read).collect(),
            read_at: self.read_at(),
        })
    }

    /// Or else why it cannot be followed.
    fn follow(
        &mut self,
        rank: usize,
        own: &'a Config,
        progress: &dyn Progress,
    ) -> Result<Result<(), String>> {
        self.bounds.restart();
        let servers = match &plan(own, &maps_of(own, self.config, self.maps))?[..] {
            [(Source::Ldap, wanted)] => follow::start(wanted, self.bounds, progress)?,
            [(Source::Scim, _)] => Err("SCIM has no way to tell of changes".into()),
            _ => Err("only LDAP tells of changes, and not every map comes from there".into()),
        };
        Ok(servers.map(|servers| {
            self.servers.extend(servers);
            self.ranks.resize(self.servers.len(), rank);
        }))
    }

    fn follow_or_poll(
        &mut self,
        rank: usize,
        own: &'a Config,
        progress: &dyn Progress,
    ) -> Option<Polled> {
        let (start, read_at) = (Instant::now(), now());
        let last = match self.follow(rank, own, progress) {
            Ok(Ok(())) => return None,
            Ok(Err(why)) => {
                let (name, seconds) = (own.name(), self.period.as_secs_f64());
                progress.warn(&format!(
                    "the directory {name}: {why}; reading all of it every {seconds} s instead"
                ));
                fetch(own, &maps_of(own, self.config, self.maps), self.downloads, progress)
            }
            Err(error) => Err(error),
        };
        let may_pass = last.as_ref().is_err_and(|error| error.is::<Unreachable>());
        let pause = if may_pass { PAUSE.min(self.period) } else { self.period };
        let due = Instant::now() + pause.max(start.elapsed() * SHARE);
        Some(Polled { last: last.map_err(|error| format!("{error:#}")), read_at, due })
    }
}
