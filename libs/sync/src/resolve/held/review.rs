//! Showing the ledger the times of what one directory has given.

use nsscache_common::Map;

use crate::resolve::inputs::Inputs;
use crate::resolve::ledger::{Found, Review, Versions};
use crate::resolve::rules::DirectoryRules;
use crate::source::directory::{Age, Bytes, Claim, Directory, Origin, digest};

/// The starts of the settings that can lock users or empty groups. None of them holds a secret.
const SETTINGS: &str = "ldap_ad ldap_attr_ ldap_base ldap_disabled_filter ldap_filter ldap_groupregex \
    ldap_id_mapping ldap_nested_groups ldap_rfc2307bis ldap_scope may_ private_groups scim_path_ scim_shadow_ shadow_expire_";

/// Gives each user, group, sudo role and netgroup its age.
pub fn review(
    inputs: &Inputs<'_>,
    own: &DirectoryRules<'_>,
    directory: &mut Directory,
    versions: &mut Versions,
) -> Review {
    let Directory { users, groups, sudo_roles, netgroups, readings, .. } = directory;
    fn of_claim<'a>(own: &DirectoryRules<'_>, it: &'a mut Claim) -> (u64, u64, &'a mut Age) {
        let key = if own.changes_entries() {
            digest(&own.tagged(&it.origin))
        } else {
            digest(&it.origin)
        };
        (key, it.changed_at, &mut it.age)
    }
    let entries: [(_, Vec<_>); 4] = [
        (Map::Passwd, users.iter_mut().map(|it| of_claim(own, &mut it.claim)).collect()),
        (Map::Group, groups.iter_mut().map(|it| of_claim(own, &mut it.claim)).collect()),
        (
            Map::Sudoers,
            by_name(
                sudo_roles.iter_mut().map(|it| (&it.name, &it.origin, it.changed_at, &mut it.age)),
            ),
        ),
        (
            Map::Netgroup,
            by_name(
                netgroups.iter_mut().map(|it| (&it.name, &it.origin, it.changed_at, &mut it.age)),
            ),
        ),
    ];
    let found = entries.into_iter().filter_map(|(map, entries)| {
        Some(Found {
            map,
            reading: readings.get(&map)?,
            settings: settings_digest(own, map),
            entries,
        })
    });
    versions.review(own.key(), found.collect(), inputs.read_at, inputs.is_forced)
}

/// Their lines show only their names, so they go by those, unless two share one.
fn by_name<'a>(
    entries: impl Iterator<Item = (&'a Bytes, &'a Origin, u64, &'a mut Age)>,
) -> Vec<(u64, u64, &'a mut Age)> {
    let (entries, mut counts) = (Vec::from_iter(entries), foldhash::HashMap::<_, usize>::default());
    entries.iter().for_each(|it| *counts.entry(it.0).or_default() += 1);
    let key = |name: &Bytes, origin: &Origin| digest(if counts[&name] > 1 { origin } else { name });
    entries.into_iter().map(|(name, origin, time, age)| (key(name, origin), time, age)).collect()
}

/// An expiry in shadow locks a user too.
fn settings_digest(own: &DirectoryRules<'_>, map: Map) -> u64 {
    let maps = [map].into_iter().chain((map == Map::Passwd).then_some(Map::Shadow));
    let all = maps.flat_map(|map| own.config.settings(map).all());
    let counts =
        |(key, _): &(&str, &str)| SETTINGS.split_whitespace().any(|it| key.starts_with(it));
    digest(
        String::from_iter(all.filter(counts).flat_map(|(key, value)| [key, "=", value, "\n"]))
            .as_bytes(),
    )
}
