//! Which searches a run makes. Maps that agree on the server, base, scope and filter share one.

use anyhow::{Context, Result, bail};
use nsscache_common::Map;

use super::ber::nest;
use super::filter::{self, AND};
use super::schema::Schema;
use super::search::{Scope, Search};
use super::{other_maps, server};
use crate::config::Settings;
use crate::source::Wanted;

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
pub fn jobs<'a>(&Wanted { config, users, ref maps, .. }: &Wanted<'a>) -> Result<Vec<Vec<Job<'a>>>> {
    let others =
        maps.iter().filter(|&&map| map != Map::Passwd).map(|&map| (map, config.settings(map)));
    let mut servers: Vec<Vec<Job<'a>>> = Vec::new();
    for (map, settings) in users.map(|users| (Map::Passwd, users)).into_iter().chain(others) {
        let search = search_of(map, &settings)?;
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

fn search_of<'a>(map: Map, settings: &Settings<'a>) -> Result<Search<'a>> {
    let base = settings.required("ldap_base")?.as_bytes();
    // nsscache heeds neither setting for automount.
    let is_set = |key| {
        other_maps::usual_filter(map).is_none()
            || (map != Map::Automount && settings.own(key).is_some())
    };
    let filter = match other_maps::usual_filter(map).filter(|_| !is_set("ldap_filter")) {
        Some(usual) => filter::parse(usual)?,
        None => read_filter(settings, "ldap_filter")?,
    };
    Ok(Search {
        base,
        scope: if is_set("ldap_scope") { scope(settings)? } else { Scope::Sub },
        filter,
    })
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
