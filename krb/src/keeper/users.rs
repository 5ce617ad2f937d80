//! Which user of the cache a principal is.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::{anyhow, ensure};
use nsscache_common::access::{denied_names, folders_for_services, read_denied};
use nsscache_common::record::{Passwd, Record, Shadow};
use nsscache_common::{DIR_VARIABLE, Error, Escaped, Key, Map, MapFile, Places, Store};
use nsscache_node::maps::folders::Cache;
use nsscache_node::status::health::sync_problems;

use super::error::{RequestError, refuse};
use crate::kerberos::{Kerberos, Principal};
use crate::time::now;

pub struct User {
    pub name: Vec<u8>,
    pub uid: u32,
}

/// A map that cannot be read is no reason to destroy a ticket, and none to hand one out.
pub fn enabled(kerberos: &Kerberos, principal: &Principal) -> Result<User, RequestError> {
    let Some(name) = kerberos.local_name(principal) else {
        return refuse(format!("auth_to_local in krb5.conf maps {principal} to no user"));
    };
    with_places(|places| {
        let (key, shown) = (Key::Name(&name), Escaped(&name));
        let uid_of =
            |line: &[u8]| Passwd::parse(line).ok().filter(|it| it.name == name).map(|it| it.uid);
        let Some(uid) = first(Map::Passwd, places, key, &uid_of)? else {
            return refuse(format!("{shown} is no user of the cache"));
        };
        let expiry_of =
            |line: &[u8]| Shadow::parse(line).ok().filter(|it| it.name == name).map(|it| it.expire);
        let Some(expiry) = first(Map::Shadow, places, key, &expiry_of)? else {
            return refuse(format!("{shown} has no sound line in shadow, so may be disabled"));
        };
        if expiry.is_some_and(|day| u64::try_from(day).is_ok_and(|day| day <= now() / 86_400)) {
            return refuse(format!("{shown} is disabled"));
        }
        let list = read_denied(&folders_for_services(places)).map_err(|error| anyhow!(error))?;
        if denied_names(&list).any(|denied| denied == name) {
            return refuse(format!("`nsscachectl deny` has shut {shown} out"));
        }
        Ok(User { name: name.clone(), uid })
    })
}

/// An error means that the directory's word on a user may not get here.
pub fn check_maps() -> anyhow::Result<()> {
    const MAPS: [Map; 2] = [Map::Passwd, Map::Shadow];
    with_places(|places| {
        for map in MAPS {
            first(map, places, Key::Name(b"root"), &|_| Some(()))?;
        }
        let problems = sync_problems(Cache(places), &MAPS);
        ensure!(problems.is_empty(), "a revocation may not arrive: {}", problems.join("; "));
        Ok(())
    })
}

fn with_places<T>(work: impl FnOnce(Places<'_>) -> T) -> T {
    let folder = env::var_os(OsStr::from_bytes(DIR_VARIABLE.to_bytes()));
    work(Places::from_variable(folder.as_deref()))
}

fn first<T>(
    map: Map,
    places: Places<'_>,
    key: Key<'_>,
    take: &dyn Fn(&[u8]) -> Option<T>,
) -> anyhow::Result<Option<T>> {
    Store::new(map).first(places, key, take).map_err(|error| {
        let is_unsynced = map == Map::Shadow && error == Error::Missing;
        let hint = if is_unsynced { "; only it tells who is disabled" } else { "" };
        anyhow!("{}{hint}", MapFile::new(map, places).describe(error))
    })
}
