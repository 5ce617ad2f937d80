//! Which source each map comes from, and reading them: once, or as they change.

mod bounds;
pub(crate) mod directory;
mod follower;
mod join;
pub(crate) mod ldap;
pub(crate) mod list;
pub(crate) mod map_files;
pub(crate) mod scim;

use std::{panic, thread};

use anyhow::{Context, Result, ensure};
use nsscache_common::Map;
use nsscache_generation::now;

use crate::config::{Config, Settings};
use crate::progress::Progress;
pub use bounds::Bounds;
use directory::Directory;
pub use follower::{Follower, Unreachable};
pub use map_files::Downloads;
use map_files::Service;

/// The directories as they were at one time.
pub struct Snapshot {
    /// In the order of [`Config::directories`].
    pub(crate) directories: Vec<Result<Directory>>,
    /// Every change from before this is in those that could be read. Seconds since 1970.
    pub read_at: u64,
}

/// What to ask of one source.
pub(crate) struct Wanted<'a> {
    pub config: &'a Config,
    /// How to find the users, if that is needed.
    pub users: Option<Settings<'a>>,
    pub maps: Vec<Map>,
}

#[derive(Clone, Copy, PartialEq)]
enum Source {
    Ldap,
    Scim,
    Flat(Service),
}

const ACCOUNTS: [Map; 4] = [Map::Passwd, Map::Group, Map::Shadow, Map::Sshkey];
const SOURCES: [(&str, Source); 6] = [
    ("ldap", Source::Ldap),
    ("scim", Source::Scim),
    ("http", Source::Flat(Service::Http)),
    ("s3", Source::Flat(Service::S3)),
    ("gcs", Source::Flat(Service::Gcs)),
    ("consul", Source::Flat(Service::Consul)),
];

impl Source {
    fn of(settings: &Settings<'_>) -> Result<Self> {
        let (name, place) = (settings.required("source")?, settings.place("source"));
        let (_, source) =
            SOURCES.into_iter().find(|(known, _)| *known == name).with_context(|| {
                format!(
                    "{place}: the source {name:?} is not supported, only {}",
                    SOURCES.map(|it| it.0).join(", ")
                )
            })?;
        let map = settings.map;
        let has_map = match source {
            Self::Ldap => true,
            Self::Flat(Service::Http) => {
                ACCOUNTS.contains(&map) || matches!(map, Map::Netgroup | Map::Automount)
            }
            Self::Flat(Service::Consul) => ACCOUNTS.contains(&map) && map != Map::Sshkey,
            Self::Scim | Self::Flat(Service::S3 | Service::Gcs) => ACCOUNTS.contains(&map),
        };
        ensure!(has_map, "{place}: {name} has no {0} map; give [{0}] another source", map.name());
        Ok(source)
    }
}

impl Snapshot {
    /// Fetches what `maps` need. The users are among that, since they decide whose entries count.
    pub fn fetch(
        config: &Config,
        maps: &[Map],
        downloads: &dyn Downloads,
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (read_at, fetch) =
            (now(), |own| fetch(own, &maps_of(own, config, maps), downloads, progress));
        if config.merged.is_empty() {
            return Ok(Self { directories: vec![Ok(fetch(config)?)], read_at });
        }
        let directories = thread::scope(|scope| {
            let threads =
                Vec::from_iter(config.directories().map(|own| scope.spawn(move || fetch(own))));
            threads
                .into_iter()
                .map(|it| it.join().unwrap_or_else(|it| panic::resume_unwind(it)))
                .collect()
        });
        Ok(Self { directories, read_at })
    }
}

/// What to fetch from `own`, which is `first` or one that it merges, in order to write `maps`.
fn maps_of(own: &Config, first: &Config, maps: &[Map]) -> Vec<Map> {
    // A bad shadow field puts its user out of every map, and so does another directory's gid.
    let bears_on_users = |map| {
        first.has_map(map)
            && (map == Map::Shadow || (map == Map::Group && !first.merged.is_empty()))
    };
    let is_fetched = |&map: &Map| {
        own.has_map(map)
            && map != Map::Origin
            && (maps.contains(&map) || bears_on_users(map))
            && (map.about().is_of_accounts || std::ptr::eq(own, first))
            && (!matches!(map, Map::Subuid | Map::Subgid)
                || own.settings(map).has_own_ldap_search())
    };
    Map::ALL.into_iter().filter(is_fetched).collect()
}

/// The first has the users, if there are any. Each map from another source has a request of its own.
fn plan<'a>(config: &'a Config, maps: &[Map]) -> Result<Vec<(Source, Wanted<'a>)>> {
    let sources =
        maps.iter().map(|&map| Source::of(&config.settings(map))).collect::<Result<Vec<_>>>()?;
    let users = config.user_settings();
    let has_users =
        [Map::Passwd, Map::Shadow, Map::Sshkey].into_iter().any(|map| config.has_map(map));
    let first = match sources.first() {
        Some(&source) if !has_users => source,
        _ => Source::of(&users)?,
    };
    let needs_users =
        has_users || (config.has_map(Map::Group) && !matches!(first, Source::Flat(_)));
    let mut plan =
        vec![(first, Wanted { config, users: needs_users.then_some(users), maps: Vec::new() })];
    for (&map, source) in maps.iter().zip(sources) {
        let settings = config.settings(map);
        let cache = settings.get("cache").unwrap_or("files");
        ensure!(
            cache == "files",
            "{}: the cache {cache:?} is not supported, only files",
            settings.place("cache")
        );
        if source == first {
            plan[0].1.maps.push(map);
            continue;
        }
        let lists_dns = || {
            ["ldap_ad", "ldap_rfc2307bis", "ldap_rfc2307bis_alt"]
                .iter()
                .any(|key| settings.switch(key, false).is_ok_and(|on| on))
        };
        let users = match map {
            Map::Shadow | Map::Sshkey | Map::Host => Some(settings),
            Map::Group => {
                (source == Source::Scim || (source == Source::Ldap && lists_dns())).then_some(users)
            }
            Map::Subuid | Map::Subgid => Some(users),
            Map::Passwd
            | Map::Gshadow
            | Map::Netgroup
            | Map::Automount
            | Map::Sudoers
            | Map::Origin => None,
        };
        plan.push((source, Wanted { config, users, maps: vec![map] }));
    }
    Ok(plan)
}

fn fetch(
    config: &Config,
    maps: &[Map],
    downloads: &dyn Downloads,
    progress: &dyn Progress,
) -> Result<Directory> {
    let (plan, bounds) = (plan(config, maps)?, Bounds::read(config)?);
    let mut all = None;
    for (source, wanted) in plan {
        let fetched = match source {
            Source::Ldap => ldap::fetch(&wanted, &bounds, progress),
            Source::Scim => scim::fetch(&wanted, &bounds, progress),
            Source::Flat(service) => {
                map_files::fetch(service, &wanted, (&bounds, downloads), progress)
            }
        }?;
        match &mut all {
            None => all = Some(fetched),
            Some(all) => join::by_name(all, fetched, progress),
        }
    }
    Ok(all.unwrap_or_default())
}
