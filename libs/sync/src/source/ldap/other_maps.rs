//! The entries of the maps that are not about one account each.

use nsscache_common::Map;

use super::dn;
use super::entry::Entry;
use super::times::{CHANGED_AT, changed_at};
use crate::source::directory::{Age, Bytes, Mount, Netgroup, Origin, Subids, SudoRole, integer};

/// The filter of a map that, unlike nsscache's others, does not take the one in `[DEFAULT]`.
const FILTERS: [(Map, &str); 4] = [
    (
        Map::Automount,
        "(|(objectClass=automountMap)(objectClass=automount)(objectClass=nisMap)(objectClass=nisObject))",
    ),
    (Map::Sudoers, "(objectClass=sudoRole)"),
    (Map::Subuid, "(ipaSubUidNumber=*)"),
    (Map::Subgid, "(ipaSubGidNumber=*)"),
];

const ATTRIBUTES: [(Map, &str); 7] = [
    (Map::Netgroup, "cn nisNetgroupTriple memberNisNetgroup"),
    (Map::Automount, "automountKey automountMapName cn ou nisMapName"),
    (Map::Automount, "automountInformation nisMapEntry"),
    (Map::Sudoers, "cn sudoUser sudoHost sudoCommand sudoRunAs sudoRunAsUser sudoRunAsGroup"),
    (Map::Sudoers, "sudoOption sudoNotBefore sudoNotAfter sudoOrder"),
    (Map::Subuid, "ipaOwner ipaSubUidNumber ipaSubUidCount"),
    (Map::Subgid, "ipaOwner ipaSubGidNumber ipaSubGidCount"),
];

pub fn default_filter(map: Map) -> Option<&'static str> {
    FILTERS.into_iter().find(|(own, _)| *own == map).map(|(_, filter)| filter)
}

pub fn attributes(map: Map) -> Vec<&'static str> {
    let own = ATTRIBUTES.iter().filter(|(own, _)| *own == map).flat_map(|it| it.1.split(' '));
    own.chain(CHANGED_AT.into_iter().filter(|_| matches!(map, Map::Netgroup | Map::Sudoers)))
        .collect()
}

pub fn netgroup(entry: &Entry<'_>, origin: Origin) -> Netgroup {
    let members = entry.all("nisNetgroupTriple").chain(entry.all("memberNisNetgroup")).collect();
    Netgroup {
        name: name(entry, &origin, &["cn"]),
        origin,
        members,
        changed_at: changed_at(entry),
        age: Age::Unknown,
    }
}

pub fn mount(entry: &Entry<'_>, origin: Origin) -> Mount {
    let value = entry.first("automountInformation").or(entry.first("nisMapEntry")).map(Bytes::from);
    let names: &[_] = match value {
        Some(_) => &["automountKey", "cn"],
        None => &["automountMapName", "nisMapName", "ou", "cn"],
    };
    Mount { name: name(entry, &origin, names), parent: dn::parent(&origin).into(), origin, value }
}

pub fn sudo_role(entry: &Entry<'_>, origin: Origin) -> SudoRole {
    let all = |name| entry.all(name).collect();
    SudoRole {
        name: name(entry, &origin, &["cn"]),
        origin,
        users: all("sudoUser"),
        hosts: all("sudoHost"),
        commands: all("sudoCommand"),
        // sudo reads the older attribute only where the newer is missing.
        run_as_users: entry.of_first(&["sudoRunAsUser", "sudoRunAs"]).collect(),
        run_as_groups: all("sudoRunAsGroup"),
        options: all("sudoOption"),
        not_before: all("sudoNotBefore"),
        not_after: all("sudoNotAfter"),
        order: entry.first("sudoOrder").map(Bytes::from),
        changed_at: changed_at(entry),
        age: Age::Unknown,
    }
}

/// Early FreeIPA kept the range in the user's own entry.
pub fn subids(map: Map, entry: &Entry<'_>, origin: Origin) -> Option<Subids> {
    let [owner, start, count] = attributes(map)[..] else { return None };
    let [start, count] = [start, count].map(|name| integer(entry.first(name)?));
    Some(Subids { map, owner: entry.first(owner).map_or(origin, dn::normal), start, count })
}

/// Among several values, the one in the DN is the name.
fn name(entry: &Entry<'_>, origin: &[u8], attributes: &[&str]) -> Bytes {
    let values = entry.of_first(attributes);
    values.min_by_key(|value| !dn::is_named_by(origin, value)).unwrap_or_default().into()
}
