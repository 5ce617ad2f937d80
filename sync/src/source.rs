//! Which source a configuration names.

use anyhow::{Result, bail, ensure};
use nsscache_common::Map;

use crate::bounds::Bounds;
use crate::config::Config;
use crate::directory::Directory;
use crate::{Progress, ldap, scim};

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
    let bounds = Bounds::read(config)?;
    match source {
        "ldap" => ldap::fetch(config, maps, &bounds, progress),
        "scim" => scim::fetch(config, maps, &bounds, progress),
        other => bail!(
            "{}: the source {other:?} is not supported, only ldap and scim",
            users.place("source")
        ),
    }
}
