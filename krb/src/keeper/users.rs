//! Which user of the cache a principal is.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use anyhow::anyhow;
use nsscache_common::admission::{DENIED, folder_for, read_file};
use nsscache_common::record::{Passwd, Record, Shadow, lines};
use nsscache_common::{DIR_VARIABLE, Error, Escaped, Key, Map, MapFile, Places, Store};

use super::{No, refuse};
use crate::kerberos::{Kerberos, Principal};
use crate::time::now;

pub struct User {
    pub name: Vec<u8>,
    pub uid: u32,
}

/// A map that cannot be read is no reason to destroy a ticket, and none to hand one out.
pub fn enabled(kerberos: &Kerberos, principal: &Principal) -> Result<User, No> {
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
        let expiry = first(Map::Shadow, places, key, &expiry_of)?.flatten();
        if expiry.is_some_and(|day| i64::from(day) * 86_400 <= now().cast_signed()) {
            return refuse(format!("{shown} is disabled"));
        }
        let denied = read_file(folder_for(places), DENIED).map_err(|error| anyhow!(error))?;
        if lines(&denied.unwrap_or_default()).any(|line| line.trim_ascii() == name) {
            return refuse(format!("`nsscachectl deny` has shut {shown} out"));
        }
        Ok(User { name: name.clone(), uid })
    })
}

pub fn check_maps() -> anyhow::Result<()> {
    let look = |map, places: Places<'_>| first(map, places, Key::Name(b"root"), &|_| Some(()));
    with_places(|places| look(Map::Passwd, places).and(look(Map::Shadow, places))).map(drop)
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
    match Store::new(map).first(places, key, take) {
        // A site need not sync shadow.
        Err(Error::Missing) if map == Map::Shadow => Ok(None),
        found => found.map_err(|error| anyhow!(MapFile::new(map, places).describe(error))),
    }
}
