//! One full reading of every directory.

use anyhow::Result;
use nsscache_common::Map;
use nsscache_generation::now;

use super::bounds::Bounds;
use super::directory::Directory;
use super::map_files::{self, Downloads};
use super::plan::{self, Plan, Source};
use super::{join, ldap, parallel, scim};
use crate::config::Config;
use crate::progress::Progress;

/// The directories as they were at one time.
pub struct Snapshot {
    /// In the order of [`Config::directories`].
    pub(crate) directories: Vec<Result<Directory>>,
    /// Every change from before this is in those that could be read. Seconds since 1970.
    pub read_at: u64,
}

impl Snapshot {
    /// Fetches what `maps` need. The users are among that, since they decide whose entries count.
    pub fn fetch(
        config: &Config,
        maps: &[Map],
        downloads: &dyn Downloads,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let read_at = now();
        let fetch = |own| fetch(own, plan::for_directory(own, config, maps)?, downloads, progress);
        let directories = match config.merged.is_empty() {
            true => vec![Ok(fetch(config)?)],
            false => parallel::map(config.directories(), fetch),
        };
        Ok(Self { directories, read_at })
    }
}

/// Reads one directory from each of its sources.
pub fn fetch(
    config: &Config,
    plan: Plan<'_>,
    downloads: &dyn Downloads,
    progress: &dyn Progress,
) -> Result<Directory> {
    let bounds = Bounds::read(config)?;
    let mut parts = plan.iter().map(|(source, request)| match *source {
        Source::Ldap => ldap::fetch(request, &bounds, progress),
        Source::Scim => scim::fetch(request, &bounds, progress),
        Source::Files(service) => map_files::fetch(service, request, &bounds, downloads, progress),
    });
    let mut directory = parts.next().transpose()?.unwrap_or_default();
    for part in parts {
        join::by_name(&mut directory, part?, progress);
    }
    Ok(directory)
}
