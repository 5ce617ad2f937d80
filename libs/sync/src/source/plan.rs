//! Which source each map comes from, and what to ask of each source.

use anyhow::{Result, bail, ensure};
use nsscache_common::Map::{self, Automount, Group, Netgroup, Passwd, Shadow, Sshkey};

use crate::config::{Config, Settings};

/// The first request has the users, if there are any. Each map from another source has its own.
pub type Plan<'a> = Vec<(Source, Request<'a>)>;

/// What to ask of one source.
pub struct Request<'a> {
    pub config: &'a Config,
    /// How to find the users, if that is needed.
    pub users: Option<Settings<'a>>,
    pub maps: Vec<Map>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Source {
    Ldap,
    Scim,
    Entra,
    Files(Service),
}

/// A source that hands over each map as one file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Service {
    Http,
    S3,
    Gcs,
    Consul,
}

/// Each value of the key `source`, and the maps that it can give.
const SOURCES: [(&str, Source, &[Map]); 7] = [
    ("ldap", Source::Ldap, &Map::ALL),
    ("scim", Source::Scim, &[Passwd, Group, Shadow, Sshkey]),
    ("entra", Source::Entra, &[Passwd, Group, Shadow, Sshkey]),
    ("http", Source::Files(Service::Http), &[Passwd, Group, Shadow, Sshkey, Netgroup, Automount]),
    ("s3", Source::Files(Service::S3), &[Passwd, Group, Shadow, Sshkey]),
    ("gcs", Source::Files(Service::Gcs), &[Passwd, Group, Shadow, Sshkey]),
    ("consul", Source::Files(Service::Consul), &[Passwd, Group, Shadow]),
];

/// What to ask of `config`, which is `main` or one that it merges, in order to write `to_write`.
pub fn for_directory<'a>(config: &'a Config, main: &Config, to_write: &[Map]) -> Result<Plan<'a>> {
    let maps = maps_to_fetch(config, main, to_write);
    let sources = maps.iter().map(|&map| source_of(&config.settings(map)));
    let sources = sources.collect::<Result<Vec<_>>>()?;
    let users = config.user_settings();
    let has_users = config.has_map(users.map);
    let first = match sources.first() {
        Some(&source) if !has_users => source,
        _ => source_of(&users)?,
    };
    let needs_users = has_users || (config.has_map(Group) && !matches!(first, Source::Files(_)));
    let users = needs_users.then_some(users);
    let mut plan = vec![(first, Request { config, users, maps: Vec::new() })];
    for (map, source) in maps.into_iter().zip(sources) {
        let settings = config.settings(map);
        let (cache, place) = (settings.get("cache").unwrap_or("files"), settings.place("cache"));
        ensure!(cache == "files", "{place}: the cache {cache:?} is not supported, only files");
        if source == first {
            plan[0].1.maps.push(map);
        } else {
            let users = users_of_other_source(config, map, source);
            plan.push((source, Request { config, users, maps: vec![map] }));
        }
    }
    Ok(plan)
}

fn maps_to_fetch(config: &Config, main: &Config, to_write: &[Map]) -> Vec<Map> {
    // A bad shadow field puts its user out of every map, and so does another directory's gid.
    let affects_users =
        |map| main.has_map(map) && (map == Shadow || (map == Group && !main.merged.is_empty()));
    let is_fetched = |&map: &Map| {
        config.has_map(map)
            && !map.about().is_implied
            && (to_write.contains(&map) || affects_users(map))
            && (map.about().is_of_accounts || std::ptr::eq(config, main))
            && (!matches!(map, Map::Subuid | Map::Subgid)
                || config.settings(map).has_own_ldap_search())
    };
    Map::ALL.into_iter().filter(is_fetched).collect()
}

fn source_of(settings: &Settings<'_>) -> Result<Source> {
    let (name, place) = (settings.required("source")?, settings.place("source"));
    let Some((_, source, maps)) = SOURCES.into_iter().find(|it| it.0 == name) else {
        let supported = SOURCES.map(|it| it.0).join(", ");
        bail!("{place}: the source {name:?} is not supported, only {supported}");
    };
    let (has_map, map) = (maps.contains(&settings.map), settings.map.name());
    ensure!(has_map, "{place}: {name} has no {map} map; give [{map}] another source");
    Ok(source)
}

/// A map that points to users by DN or by id needs its own source's users to find their names.
fn users_of_other_source(config: &Config, map: Map, source: Source) -> Option<Settings<'_>> {
    let settings = config.settings(map);
    let lists_dns = ["ldap_ad", "ldap_rfc2307bis", "ldap_rfc2307bis_alt"]
        .iter()
        .any(|key| settings.switch(key, false).is_ok_and(|is_on| is_on));
    let lists_entries =
        matches!(source, Source::Scim | Source::Entra) || (source == Source::Ldap && lists_dns);
    match map {
        Shadow | Sshkey | Map::Host => Some(settings),
        Group => lists_entries.then(|| config.user_settings()),
        Map::Subuid | Map::Subgid => Some(config.user_settings()),
        Passwd | Map::Gshadow | Netgroup | Automount | Map::Sudoers => None,
        Map::Origin | Map::Shutout | Map::Names | Map::Identity | Map::Access => None,
    }
}
