//! The entries of the maps that are not about one account each.

use nsscache_common::Map;

use super::dn;
use super::entry::Entry;
use crate::source::directory::{
    Bytes, Directory, Mount, Netgroup, Origin, Subids, SudoRole, integer,
};

const MOUNT_NAMES: [&str; 5] = ["automountKey", "automountMapName", "cn", "ou", "nisMapName"];
const MOUNT_VALUES: [&str; 2] = ["automountInformation", "nisMapEntry"];

/// That of a map which, unlike nsscache's others, does not take the filter of `[DEFAULT]`.
pub fn usual_filter(map: Map) -> Option<&'static str> {
    let filters = [
        (
            Map::Automount,
            "(|(objectClass=automountMap)(objectClass=automount)(objectClass=nisMap)(objectClass=nisObject))",
        ),
        (Map::Sudoers, "(objectClass=sudoRole)"),
        (Map::Subuid, "(ipaSubUidNumber=*)"),
        (Map::Subgid, "(ipaSubGidNumber=*)"),
    ];
    filters.into_iter().find(|(own, _)| *own == map).map(|(_, filter)| filter)
}

pub fn attributes(map: Map) -> Vec<&'static str> {
    let lists: [(Map, &[&str]); 6] = [
        (Map::Netgroup, &["cn", "nisNetgroupTriple", "memberNisNetgroup"]),
        (Map::Automount, &MOUNT_NAMES),
        (Map::Automount, &MOUNT_VALUES),
        (
            Map::Sudoers,
            &[
                "cn",
                "sudoUser",
                "sudoHost",
                "sudoCommand",
                "sudoRunAs",
                "sudoRunAsUser",
                "sudoRunAsGroup",
                "sudoOption",
                "sudoNotBefore",
                "sudoNotAfter",
                "sudoOrder",
            ],
        ),
        (Map::Subuid, &["ipaOwner", "ipaSubUidNumber", "ipaSubUidCount"]),
        (Map::Subgid, &["ipaOwner", "ipaSubGidNumber", "ipaSubGidCount"]),
    ];
    lists.into_iter().filter(|(own, _)| *own == map).flat_map(|(_, names)| names).copied().collect()
}

pub fn netgroup(entry: &Entry<'_>, origin: Origin) -> Netgroup {
    let members = entry.all("nisNetgroupTriple").chain(entry.all("memberNisNetgroup")).collect();
    Netgroup { name: name(entry, &origin, &["cn"]), origin, members }
}

pub fn mount(entry: &Entry<'_>, origin: Origin) -> Mount {
    let value = MOUNT_VALUES.iter().find_map(|name| entry.first(name)).map(Bytes::from);
    let names: &[_] = if value.is_some() {
        &["automountKey", "cn"]
    } else {
        &["automountMapName", "nisMapName", "ou", "cn"]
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
        run_as_users: all(if entry.first("sudoRunAsUser").is_some() {
            "sudoRunAsUser"
        } else {
            "sudoRunAs"
        }),
        run_as_groups: all("sudoRunAsGroup"),
        options: all("sudoOption"),
        not_before: all("sudoNotBefore"),
        not_after: all("sudoNotAfter"),
        order: entry.first("sudoOrder").map(Bytes::from),
    }
}

/// Early FreeIPA kept the range in the user's own entry.
pub fn add_subids(map: Map, entry: &Entry<'_>, origin: Origin, directory: &mut Directory) {
    let [owner, start, count] = attributes(map)[..] else { return };
    let [start, count] = [start, count].map(|name| integer(entry.first(name)?));
    directory.subids.push(Subids {
        map,
        owner: entry.first(owner).map_or(origin, dn::normal),
        start,
        count,
    });
}

/// Of several values, the one in the DN.
fn name(entry: &Entry<'_>, origin: &[u8], attributes: &[&str]) -> Bytes {
    let attribute = attributes.iter().find(|name| entry.first(name).is_some());
    let values = attribute.into_iter().flat_map(|name| entry.all(name));
    values.min_by_key(|value| !dn::is_named_by(origin, value)).unwrap_or_default().into()
}
