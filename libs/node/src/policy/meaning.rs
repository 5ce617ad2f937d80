//! What a policy means for the maps that there are: which of its names mean nobody, and whom its issuers
//! would miss or mistake.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, ensure};
use nsscache_common::access::names::folded;
use nsscache_common::access::{Facts, Files};
use nsscache_common::record::Host;
use nsscache_common::{Escaped, Map, Places, count};
use nsscache_generation::identity::Identities;
use nsscache_generation::policy::{Entry, Issuer, ItemEntry, NOBODY, Policy, Subject};

use crate::Notes;
use crate::fs::read_trusted;
use crate::maps::entries::Entries;
use crate::maps::folders::Cache;
use crate::system::accounts;

const MAX_NAMED_USERS: usize = 10;

/// Fails for an issuer that cannot be builtin.
pub fn check_meaning(policy: &Policy, places: Places<'_>, notes: &dyn Notes) -> Result<()> {
    warn_of_unknown_names(policy.entries(), places, notes);
    let issuers = policy.entries().filter_map(|it| {
        if let Some(Entry::Issuer(issuer)) = it.entry { Some((it.place(), issuer)) } else { None }
    });
    let (issuers, mut faults) = (Vec::from_iter(issuers), Vec::new());
    let identities = identities_for(issuers.iter().map(|it| it.1), places);
    for (place, issuer) in issuers {
        faults.extend(
            identities
                .fault_as_builtin(issuer, &is_in_passwd(places))
                .map(|fault| format!("{place}: {fault}")),
        );
        let passwd = Entries::read(&Cache(places).file(Map::Passwd)).unwrap_or_default();
        let names =
            passwd.lines().filter_map(|(_, line)| Some(Map::Passwd.keys(line.ok()?).ok()?.name));
        let missed = identities.unreachable(issuer, names);
        if !missed.is_empty() {
            let first = Vec::from_iter(
                missed.iter().take(MAX_NAMED_USERS).map(|it| Escaped(it).to_string()),
            );
            let (users, first) = (count(missed.len(), "user"), first.join(", "));
            notes.warn(&format!("{place}: no token can stand for {users} with no address of their own in its `domains`: {first}"));
        }
    }
    ensure!(faults.is_empty(), faults.join("; "));
    Ok(())
}

/// The map is read only if some issuer cuts a domain off. One that cannot be read counts as empty.
pub fn identities_for<'a>(
    mut issuers: impl Iterator<Item = &'a Issuer>,
    places: Places<'_>,
) -> Identities {
    let is_needed = issuers.any(|it| !it.domains.is_empty());
    let read = || read_trusted(&Cache(places).file(Map::Identity).path()).ok()?;
    Identities::parse(&is_needed.then(read).flatten().unwrap_or_default())
}

pub fn is_in_passwd(places: Places<'_>) -> impl Fn(&str) -> bool {
    let files = Files::for_service(places);
    move |name| files.account(name.as_bytes()).is_ok_and(|it| it.is_some())
}

/// A typo in a rule that allows shuts everyone out, and in one that denies, nobody.
pub fn warn_of_unknown_names<'a>(
    entries: impl Iterator<Item = ItemEntry<'a>>,
    places: Places<'_>,
    notes: &dyn Notes,
) {
    // Each with its first entry, and whether only denials have it.
    let mut all = BTreeMap::new();
    for given in entries {
        for subject in given.subjects().into_iter().filter(|it| it.name() != NOBODY) {
            all.entry(subject).or_insert((given, true)).1 &= given.is_a_denial();
        }
    }
    let map_of = |subject: &Subject| match subject {
        Subject::User(_) => Map::Passwd,
        Subject::Group(_) => Map::Group,
        Subject::Netgroup(_) => Map::Netgroup,
    };
    for map in [Map::Passwd, Map::Group, Map::Netgroup] {
        let its = || all.iter().filter(|it| map_of(it.0) == map);
        let unknown = HashSet::<_>::from_iter(accounts::unknown(
            map,
            its().map(|it| it.0.name()).collect(),
            places,
        ));
        let deniable = std::cell::LazyCell::new(|| deniable_names(map, places));
        for (subject, (given, only_denies)) in its().filter(|it| unknown.contains(it.0.name())) {
            if !only_denies || !deniable.contains(&folded(subject.name().as_bytes())) {
                notes.warn(&format!(
                    "{}: there is no {subject}, in the cache or on this machine",
                    given.place()
                ));
            }
        }
    }
}

/// All that a denial can mean somebody by, in lower case.
pub fn deniable_names(map: Map, places: Places<'_>) -> HashSet<Vec<u8>> {
    let read = |map| Entries::read(&Cache(places).file(map)).unwrap_or_default();
    let [own, names, shut_out] = [map, Map::Names, Map::Shutout].map(read);
    let own = own.lines().filter_map(|(_, line)| Some(map.keys(line.ok()?).ok()?.name));
    let is_its =
        |it: &Host<'_>| map != Map::Netgroup && it.name.starts_with(b"/") == (map == Map::Group);
    let further = names.records().filter(is_its).flat_map(|it| it.hosts);
    let leavers = shut_out.records().filter(|_| map == Map::Passwd).map(|it: Host<'_>| it.name);
    own.chain(further).chain(leavers).map(folded).collect()
}
