//! Which searches a run makes. Maps that agree on the server, base, scope and filter share one.

use anyhow::{Context, Result, bail};
use nsscache_common::Map;

use super::ber::nest;
use super::filter::{self, AND};
use super::schema::Schema;
use super::search::{Scope, Search};
use super::server;
use crate::config::{Config, Settings};

/// One search, and the maps whose records it gives.
pub struct Job<'a> {
    pub settings: Settings<'a>,
    pub search: Search<'a>,
    pub maps: Vec<(Map, Schema<'a>)>,
    /// Finds those of its users whom the site's own filter calls disabled.
    pub disabled: Option<Search<'a>>,
}

impl Job<'_> {
    pub fn schema(&self, map: Map) -> Option<&Schema<'_>> {
        self.maps.iter().find(|(own, _)| *own == map).map(|(_, schema)| schema)
    }

    /// Whether a change to a group can change which entries it finds.
    pub fn depends_on_groups(&self) -> bool {
        let filters = ["ldap_filter", "ldap_disabled_filter"].map(|key| self.settings.get(key));
        filters.iter().flatten().any(|filter| filter.to_lowercase().contains("memberof"))
    }

    pub fn attributes(&self) -> Vec<&str> {
        let mut all: Vec<_> =
            self.maps.iter().flat_map(|(map, schema)| schema.attributes(*map)).collect();
        all.sort_unstable();
        all.dedup();
        all
    }
}

/// The jobs of each server.
pub fn jobs<'a>(config: &'a Config, maps: &[Map]) -> Result<Vec<Vec<Job<'a>>>> {
    // A bad shadow field puts its user out of every map.
    let is_needed = |map: &Map| maps.contains(map) || (*map == Map::Shadow && config.has_map(*map));
    let others = Map::ALL.into_iter().filter(|&map| map != Map::Passwd).filter(is_needed);
    let mut servers: Vec<Vec<Job<'a>>> = Vec::new();
    for (map, settings) in [(Map::Passwd, config.user_settings())]
        .into_iter()
        .chain(others.map(|it| (it, config.settings(it))))
    {
        let search = Search {
            base: settings.required("ldap_base")?.as_bytes(),
            scope: scope(&settings)?,
            filter: read_filter(&settings, "ldap_filter")?,
        };
        let part = (map, Schema::read(&settings, map == Map::Group)?);
        let at = servers.iter().position(|jobs| server::is_the_same(&jobs[0].settings, &settings));
        let at = at.unwrap_or_else(|| {
            servers.push(Vec::new());
            servers.len() - 1
        });
        if let Some(shared) = servers[at].iter_mut().find(|job| job.search == search) {
            shared.maps.push(part);
            continue;
        }
        let key = "ldap_disabled_filter";
        let own_filter =
            settings.get(key).filter(|_| map == Map::Passwd).map(|_| read_filter(&settings, key));
        let disabled = own_filter
            .transpose()?
            .map(|own| Search { filter: nest(AND, &[search.filter.clone(), own]), ..search });
        servers[at].push(Job { settings, search, maps: vec![part], disabled });
    }
    Ok(servers)
}

fn read_filter(settings: &Settings<'_>, key: &str) -> Result<Vec<u8>> {
    filter::parse(settings.required(key)?)
        .with_context(|| format!("{}: not a valid LDAP filter", settings.place(key)))
}

fn scope(settings: &Settings<'_>) -> Result<Scope> {
    Ok(match settings.get("ldap_scope").unwrap_or("one") {
        "base" => Scope::Base,
        "one" | "onelevel" => Scope::One,
        "sub" | "subtree" => Scope::Sub,
        other => bail!("{}: {other:?} is none of base, one and sub", settings.place("ldap_scope")),
    })
}
