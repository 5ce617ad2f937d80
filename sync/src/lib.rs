//! From a directory to the texts of its maps, complete or an error, and from there to Kubernetes.
//! Nothing here writes a file.

pub mod config;
mod directory;
pub mod keys;
pub mod kubernetes;
mod ldap;
pub mod maps;
mod retry;
mod scim;
mod tls;

use anyhow::{Result, bail, ensure};
use nsscache_common::Map;

use config::Config;
pub use directory::Directory;

/// Hears how a run is going.
pub trait Progress: Sync {
    /// `entries` more have arrived for `map`.
    fn fetched(&self, map: Map, entries: usize);

    /// Something that the operator should know even if the run succeeds.
    fn warn(&self, message: &str);
}

/// Fetches what `maps` need. The users are among that, since they decide whose entries count.
pub fn fetch(config: &Config, maps: &[Map], progress: &dyn Progress) -> Result<Directory> {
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
        "ldap" => ldap::fetch(config, maps, progress),
        "scim" => scim::fetch(config, maps, progress),
        other => bail!(
            "{}: the source {other:?} is not supported, only ldap and scim",
            users.place("source")
        ),
    }
}
