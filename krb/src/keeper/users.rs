//! Which user of the cache a principal is, or why she is refused.

use std::env;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::time::SystemTime;

use anyhow::{Result, anyhow, ensure};
use nsscache_common::access::{self, Door, Files, Refusal};
use nsscache_common::{DIR_VARIABLE, Escaped, Map, Places};
use nsscache_node::health::sync_problems;
use nsscache_node::maps::folders::Cache;

use nsscache_kerberos::{Kerberos, Principal};

/// Any other error means that the keeper cannot tell now, and the caller should ask again.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(String);

pub fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Refused(why.into()).into())
}

pub struct User {
    pub name: Vec<u8>,
    pub uid: u32,
}

/// A map that is unreadable or too old is no reason to destroy a ticket, and none to hand one out.
pub fn enabled(kerberos: &Kerberos, principal: &Principal) -> Result<User> {
    let Some(name) = kerberos.local_name(principal) else {
        return refuse(format!("auth_to_local in krb5.conf maps {principal} to no user"));
    };
    with_places(|places| {
        let (files, shown) = (Files::for_service(places), Escaped(&name));
        let user = access::User::named(&name);
        let verdict = access::decide(user, Door::Ticket, SystemTime::now(), &files);
        match verdict.map(|admission| admission.account) {
            Ok(Some(account)) => Ok(User { name: name.clone(), uid: account.uid }),
            Err(refusal) if refusal.is_passing() => Err(anyhow!(refusal.to_string())),
            Ok(None) | Err(Refusal::NotInCache) => {
                refuse(format!("{shown} is no user of the cache"))
            }
            Err(refusal) => refuse(refusal.about(shown)),
        }
    })
}

/// An error means that the directory's word on a user may not get here.
pub fn check_maps() -> Result<()> {
    with_places(|places| {
        let files = Files::for_service(places);
        access::check_maps(&files).map_err(|error| anyhow!(error.message))?;
        let problems = sync_problems(Cache(places), &[Map::Passwd, Map::Shadow]);
        ensure!(problems.is_empty(), "a revocation may not arrive: {}", problems.join("; "));
        Ok(())
    })
}

fn with_places<T>(work: impl FnOnce(Places<'_>) -> T) -> T {
    let folder = env::var_os(OsStr::from_bytes(DIR_VARIABLE.to_bytes()));
    work(Places::from_variable(folder.as_deref()))
}
