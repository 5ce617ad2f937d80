//! Which source a configuration names, and reading it: once, or as it changes.

use std::fmt;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use nsscache_common::Map;
use nsscache_generation::now;

use crate::bounds::Bounds;
use crate::config::Config;
use crate::directory::Directory;
use crate::{Progress, ldap, scim};

/// The directory as it was at one time.
pub struct Reading {
    pub(crate) directory: Directory,
    /// Every change from before this is in it. Seconds since 1970.
    pub read_at: u64,
}

enum Source {
    Ldap,
    Scim,
}

impl Reading {
    /// Fetches what `maps` need. The users are among that, since they decide whose entries count.
    pub fn fetch(config: &Config, maps: &[Map], progress: &dyn Progress) -> Result<Self> {
        let (source, bounds, read_at) = (source_of(config, maps)?, Bounds::read(config)?, now());
        let directory = match source {
            Source::Ldap => ldap::fetch(config, maps, &bounds, progress),
            Source::Scim => scim::fetch(config, maps, &bounds, progress),
        }?;
        Ok(Self { directory, read_at })
    }
}

/// Marks a follower's failure that may soon pass, and says what it was doing.
#[derive(Debug)]
pub struct Unreachable(pub(crate) String);

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// A copy of the directory that its servers keep up to date. After an error it is of no more use.
pub struct Follower<'a> {
    config: &'a Config,
    servers: Vec<ldap::follow::Followed<'a>>,
}

impl<'a> Follower<'a> {
    /// Reads all of it, or else says why it cannot be followed.
    pub fn start(
        config: &'a Config,
        maps: &[Map],
        bounds: &'a Bounds,
        progress: &dyn Progress,
    ) -> Result<Result<Self, String>> {
        let servers = match source_of(config, maps)? {
            Source::Ldap => ldap::follow::start(config, maps, bounds, progress)?,
            Source::Scim => Err("SCIM has no way to tell of changes".into()),
        };
        Ok(servers.map(|servers| Self { config, servers }))
    }

    /// Waits up to about `limit` for a change that matters, and says whether there was one.
    pub fn wait(&mut self, limit: Duration) -> Result<bool> {
        ldap::follow::wait(&mut self.servers, limit)
    }

    pub fn read_at(&self) -> u64 {
        self.servers.iter().map(|server| server.read_at).min().unwrap_or_default()
    }

    pub fn reading(&self, progress: &dyn Progress) -> Result<Reading> {
        let harvests = self.servers.iter().flat_map(|server| server.harvests());
        let directory = ldap::joined(self.config, harvests, progress)?;
        Ok(Reading { directory, read_at: self.read_at() })
    }
}

fn source_of(config: &Config, maps: &[Map]) -> Result<Source> {
    let users = config.user_settings();
    let source = users.required("source")?;
    for &map in maps {
        let settings = config.settings(map);
        ensure!(
            settings.required("source")? == source,
            "{}: all maps must have the same source",
            settings.place("source")
        );
        let cache = settings.get("cache").unwrap_or("files");
        ensure!(
            cache == "files",
            "{}: the cache {cache:?} is not supported, only files",
            settings.place("cache")
        );
    }
    match source {
        "ldap" => Ok(Source::Ldap),
        "scim" => Ok(Source::Scim),
        other => bail!(
            "{}: the source {other:?} is not supported, only ldap and scim",
            users.place("source")
        ),
    }
}
