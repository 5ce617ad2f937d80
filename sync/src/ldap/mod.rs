//! The LDAP source: one search for each map, all at the same time.

mod dn;
mod entry;
mod schema;
mod server;
mod tls;

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::thread::{self, ScopedJoinHandle};

use anyhow::{Context, Result, anyhow, bail, ensure};
use ldap3::Scope;
use nsscache_common::{Escaped, Map};

use crate::Progress;
use crate::config::{Config, Settings};
use crate::directory::Directory;
use entry::Entry;
use schema::Schema;
use server::{Search, Server, Session};

/// What a domain controller's root entry lists among its capabilities.
const ACTIVE_DIRECTORY: &[u8] = b"1.2.840.113556.1.4.800";

pub fn fetch(config: &Config, maps: &[Map], progress: &dyn Progress) -> Result<Directory> {
    let fetcher = Fetcher { progress, hints: Mutex::default() };
    let wanted = |map| maps.contains(&map).then(|| config.settings(map));
    // A bad shadow field puts its user out of every map.
    let shadow = config.has_map(Map::Shadow).then(|| config.settings(Map::Shadow));
    let mut directory = thread::scope(|scope| -> Result<_> {
        let groups = scope
            .spawn(|| fetcher.all(wanted(Map::Group), Schema::group_attributes, Schema::group));
        let shadows =
            scope.spawn(|| fetcher.all(shadow, Schema::shadow_attributes, Schema::shadow));
        let keys =
            scope.spawn(|| fetcher.all(wanted(Map::Sshkey), Schema::key_attributes, Schema::keys));
        let users = scope.spawn(|| {
            fetcher.all(Some(config.user_settings()), Schema::user_attributes, Schema::user)
        });
        let (users, groups, shadows, keys) =
            (joined(users), joined(groups), joined(shadows), joined(keys));
        Ok(Directory {
            users: users?,
            groups: groups?,
            shadows: shadows?,
            keys: keys?,
            group_password: "*",
            ..Directory::default()
        })
    })?;
    directory.hints = fetcher.hints.into_inner().unwrap_or_default();
    Ok(directory)
}

/// ldap3 panics on some malformed replies.
fn joined<T>(thread: ScopedJoinHandle<'_, Result<T>>) -> Result<T> {
    thread.join().unwrap_or_else(|_| Err(anyhow!("the server sent a malformed reply")))
}

struct Fetcher<'a> {
    progress: &'a dyn Progress,
    hints: Mutex<BTreeMap<Map, String>>,
}

impl Fetcher<'_> {
    fn all<'s, T>(
        &self,
        settings: Option<Settings<'s>>,
        attributes: for<'x> fn(&'x Schema<'s>) -> Vec<&'x str>,
        convert: fn(&Schema<'s>, &Entry) -> T,
    ) -> Result<Vec<T>> {
        let Some(settings) = settings else { return Ok(Vec::new()) };
        let (server, schema, filter) =
            (Server::read(&settings)?, Schema::read(settings)?, filter(&settings)?);
        let search = Search {
            base: settings.required("ldap_base")?,
            scope: scope(&settings)?,
            filter: &filter,
        };
        let fetched = server.with_session(self.progress, |session| {
            let mut items = Vec::new();
            session.search(&search, &attributes(&schema), |page| {
                self.progress.fetched(settings.map, page.len());
                items.extend(page.iter().map(|entry| convert(&schema, entry)));
            })?;
            if items.is_empty()
                && let Ok(mut hints) = self.hints.lock()
            {
                hints.extend(why_empty(session, &search).map(|hint| (settings.map, hint)));
            }
            Ok(items)
        });
        fetched.with_context(|| format!("fetching {}", settings.map.name()))
    }
}

fn filter(settings: &Settings<'_>) -> Result<String> {
    let filter = settings.required("ldap_filter")?.replace('\n', "");
    let filter = if filter.starts_with('(') { filter } else { format!("({filter})") };
    ensure!(
        ldap3::parse_filter(&filter).is_ok(),
        "{}: not a valid LDAP filter",
        settings.place("ldap_filter")
    );
    Ok(filter)
}

fn scope(settings: &Settings<'_>) -> Result<Scope> {
    Ok(match settings.get("ldap_scope").unwrap_or("one") {
        "base" => Scope::Base,
        "one" | "onelevel" => Scope::OneLevel,
        "sub" | "subtree" => Scope::Subtree,
        other => bail!("{}: {other:?} is none of base, one and sub", settings.place("ldap_scope")),
    })
}

fn why_empty(session: &mut Session, search: &Search<'_>) -> Option<String> {
    if let Some(deeper) = session.any(&Search { scope: Scope::Subtree, ..*search }, &["1.1"]) {
        return Some(format!(
            "entries such as {} lie deeper than ldap_scope reaches; set ldap_scope = sub",
            Escaped(&deeper.dn)
        ));
    }
    let filter = search.filter.to_lowercase();
    let is_for_ad = ["objectclass=user)", "objectclass=group)", "objectcategory", "samaccount"]
        .iter()
        .any(|sign| filter.contains(sign));
    let root = session.any(
        &Search { base: "", scope: Scope::Base, filter: "(objectClass=*)" },
        &["supportedCapabilities"],
    );
    let is_ad = root.is_some_and(|root| {
        root.all("supportedCapabilities").any(|capability| capability == ACTIVE_DIRECTORY)
    });
    (is_for_ad && !is_ad).then(|| "ldap_filter uses Active Directory's classes, but this server is not one; try objectClass=posixAccount or posixGroup".into())
}
