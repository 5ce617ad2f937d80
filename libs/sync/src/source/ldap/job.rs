//! Which searches a run makes. Maps that agree on the server, base, scope and filter share one.

use std::collections::HashSet;
use std::hash::Hash;

use anyhow::{Context, Result, bail};
use nsscache_common::{Escaped, Map};
use nsscache_net::Failure;

use super::ber::nest;
use super::entry::Entry;
use super::filter::{self, AND};
use super::schema::Schema;
use super::search::{CAPABILITIES, NO_ATTRIBUTES, Scope, Search, is_active_directory};
use super::session::Session;
use super::{dn, hbac, other_maps, server};
use crate::config::Settings;
use crate::source::directory::Origin;
use crate::source::plan::Request;

const HBAC_BASE: &str = "ldap_hbac_base";

/// One search, and the maps whose records it gives.
#[derive(Clone)]
pub struct Job<'a> {
    pub settings: Settings<'a>,
    pub search: Search<'a>,
    pub maps: Vec<(Map, Schema<'a>)>,
    /// Finds those of its users whom `ldap_disabled_filter` matches.
    pub disabled: Option<Search<'a>>,
    /// The same for `ldap_access_filter`.
    pub admitted: Option<Search<'a>>,
}

impl<'a> Job<'a> {
    pub fn schema(&self, map: Map) -> Option<&Schema<'a>> {
        self.maps.iter().find(|(own, _)| *own == map).map(|(_, schema)| schema)
    }

    /// Whether 389 DS has to show that we may read its lock, which comes first among the locks.
    pub fn checks_hidden_locks(&self) -> bool {
        self.schema(Map::Passwd).is_some_and(|it| !it.allows_hidden_locks && it.has_plain_lock(0))
    }

    pub fn maps(&self) -> impl Iterator<Item = Map> {
        self.maps.iter().map(|it| it.0)
    }

    /// Whether a change to a group can change which entries it finds.
    pub fn depends_on_groups(&self) -> bool {
        let filters = ["ldap_filter", "ldap_disabled_filter", "ldap_access_filter"]
            .map(|key| self.settings.get(key));
        filters.iter().flatten().any(|filter| filter.to_lowercase().contains("memberof"))
    }

    pub fn attributes(&self) -> Vec<&'a str> {
        let mut all = Vec::from_iter(self.maps.iter().flat_map(|(map, it)| it.attributes(*map)));
        all.sort_unstable();
        all.dedup();
        all
    }

    /// One of the aliases that the search passes over. Nothing tells a follower when what they point to changes.
    pub fn alias(&self, session: &mut Session<'_>, is_empty: bool) -> Option<String> {
        // A base that is an alias has nothing below it.
        let scope = if is_empty { Scope::Sub } else { self.search.scope };
        let aliases =
            Search { scope, filter: filter::parse("(objectClass=alias)").ok()?, ..self.search };
        session.sample(&aliases, NO_ATTRIBUTES, |it| Escaped(it.dn).to_string())
    }

    /// The likely mistake in the settings, after the search has found nothing.
    pub fn why_empty(&self, session: &mut Session<'_>) -> Option<String> {
        let deeper = Search { scope: Scope::Sub, ..self.search.clone() };
        if let Some(dn) = session.sample(&deeper, NO_ATTRIBUTES, |it| Escaped(it.dn).to_string()) {
            let advice = "set ldap_scope = sub";
            return Some(format!(
                "entries such as {dn} lie deeper than ldap_scope reaches; {advice}"
            ));
        }
        let filter = format!("{})", self.settings.get("ldap_filter")?.to_lowercase());
        let of_ad = ["objectclass=user)", "objectclass=group)", "objectcategory", "samaccount"];
        let is_ad = session.sample(&Search::of_entry(b""), CAPABILITIES, is_active_directory);
        let hint = "ldap_filter uses Active Directory's classes, but this server is not one; \
                    try objectClass=posixAccount or posixGroup";
        (of_ad.iter().any(|it| filter.contains(it)) && is_ad != Some(true)).then(|| hint.into())
    }
}

pub fn by_server<'a>(request: &Request<'a>) -> Result<Vec<Vec<Job<'a>>>> {
    let users = request.users.map(|settings| (Map::Passwd, settings));
    let others = request.maps.iter().filter(|&&map| map != Map::Passwd);
    let others = others.map(|&map| (map, request.config.settings(map)));
    let rules = request
        .users
        .filter(|it| request.maps.contains(&Map::Passwd) && it.get(HBAC_BASE).is_some());
    let mut servers: Vec<Vec<Job<'a>>> = Vec::new();
    for (map, settings) in users.into_iter().chain(others).chain(rules.map(|it| (Map::Access, it)))
    {
        let search = search_of(map, &settings)?;
        let maps = vec![(map, Schema::read(&settings, map == Map::Group)?)];
        let narrowed =
            |key| {
                let filter = settings.get(key).filter(|_| map == Map::Passwd);
                let filter = filter.map(|_| read_filter(&settings, key)).transpose()?;
                anyhow::Ok(filter.map(|own| Search {
                    filter: nest(AND, &[search.filter.clone(), own]),
                    ..search
                }))
            };
        let (disabled, admitted) =
            (narrowed("ldap_disabled_filter")?, narrowed("ldap_access_filter")?);
        let job = Job { disabled, admitted, settings, search, maps };
        match servers.iter_mut().find(|jobs| server::is_the_same(&jobs[0].settings, &settings)) {
            None => servers.push(vec![job]),
            Some(jobs) => match jobs.iter_mut().find(|other| other.search == job.search) {
                None => jobs.push(job),
                Some(shared) => shared.maps.extend(job.maps),
            },
        }
    }
    Ok(servers)
}

/// What the jobs do, for the start of an error.
pub fn describe(jobs: &[Job<'_>]) -> String {
    let names: Vec<_> = jobs.iter().flat_map(|job| &job.maps).map(|(map, _)| map.name()).collect();
    format!("fetching {}", names.join(", "))
}

fn search_of<'a>(map: Map, settings: &Settings<'a>) -> Result<Search<'a>> {
    if map == Map::Access {
        let base = settings.required(HBAC_BASE)?.as_bytes();
        return Ok(Search { base, scope: Scope::Sub, filter: filter::parse(hbac::FILTER)? });
    }
    let base = settings.required("ldap_base")?.as_bytes();
    let default = other_maps::default_filter(map);
    // nsscache ignores both settings for automount.
    let is_set = |key| default.is_none() || (map != Map::Automount && settings.own(key).is_some());
    let filter = match default.filter(|_| !is_set("ldap_filter")) {
        Some(default) => filter::parse(default)?,
        None => read_filter(settings, "ldap_filter")?,
    };
    let scope = if is_set("ldap_scope") { scope(settings)? } else { Scope::Sub };
    Ok(Search { base, scope, filter })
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

/// The DNs and ids of the entries that a further search finds, if there is one.
/// The id finds an entry even if it is renamed between two searches.
pub struct Matches<Id>(Option<(HashSet<Origin>, HashSet<Id>)>);

impl<Id: Eq + Hash> Matches<Id> {
    pub fn search(
        session: &mut Session<'_>,
        search: Option<&Search<'_>>,
        id_attributes: &[&str],
        id_of: impl Fn(&Entry<'_>) -> Option<Id>,
    ) -> Result<Self, Failure> {
        let add = |(origins, ids): &mut (HashSet<_>, HashSet<_>), entry: &Entry<'_>| {
            origins.insert(dn::normal(entry.dn));
            ids.extend(id_of(entry));
        };
        let found = search.map(|search| session.search(search, id_attributes, &add)).transpose()?;
        Ok(Self(found.map(|found| found.items)))
    }

    pub fn contains(&self, origin: &Origin, id: &Option<Id>) -> Option<bool> {
        let (origins, ids) = self.0.as_ref()?;
        Some(origins.contains(origin) || id.as_ref().is_some_and(|id| ids.contains(id)))
    }
}
