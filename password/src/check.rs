//! Whether this is the password of a user who may come in.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result, anyhow, bail, ensure};
use nsscache_common::access::access_map::{DN, PRINCIPAL};
use nsscache_common::access::{Door, Facts, Files, User, decide};
use nsscache_common::record::{Host, Record};
use nsscache_common::{Escaped, Map, Places};
use nsscache_kerberos::{Kerberos, Keytab};
use nsscache_sync::check_password;
use nsscache_sync::config::Config;
use percent_encoding::percent_decode;

use crate::request::Request;

const KEYTAB: &str = "/etc/krb5.keytab";
const CONFIG: &str = "/etc/nsscache.conf";

/// Gives who she is, for the log. People type passwords in place of names, so no unknown name is in an error.
pub fn check(request: &Request, caller: u32) -> Result<String> {
    let (files, Request { user, service, .. }) = (Files::new(Places::Standard), request);
    let is_local = user == b"root" || files.local().map_err(|it| anyhow!("{it}"))?.has_user(user);
    ensure!(!is_local, "a local account's password is for pam_unix to check");
    let account = files.account(user).map_err(|it| anyhow!(it.message))?;
    let uid = account.context("the user is not in the cache")?.uid;
    let who = format!("user=\"{}\" service=\"{}\"", Escaped(user), Escaped(service));
    ensure!(caller == 0 || caller == uid, "{who}: uid {caller} may check only its own password");
    check_user(request, &files, caller == 0).context(who.clone()).map(|()| who)
}

fn check_user(
    Request { user, service, password }: &Request,
    files: &Files<'_>,
    is_a_login: bool,
) -> Result<()> {
    ensure!(!password.is_empty(), "the password is empty");
    // A screen locker opens nothing new, and no rule of a site names it.
    let door = if is_a_login { Door::of_service(service) } else { Door::Command };
    let asking = User::named(user).asking_for(is_a_login.then_some(service));
    decide(asking, door, SystemTime::now(), files).map_err(|refusal| anyhow!("{refusal}"))?;

    let words = |map| match files.line(map, user) {
        Err(error) if !error.is_missing => Err(anyhow!(error.message)),
        line => Ok(Vec::from_iter(
            Host::parse(&line.unwrap_or_default())
                .into_iter()
                .flat_map(|it| it.hosts)
                .map(Vec::from),
        )),
    };
    let access = words(Map::Access)?;
    let value = |start| {
        access.iter().find_map(|it| Some(Vec::from_iter(percent_decode(it.strip_prefix(start)?))))
    };
    if let Some(principal) = value(PRINCIPAL) {
        let kerberos = Kerberos::new()?;
        return Keytab::read(&kerberos, Path::new(KEYTAB))?
            .check_password(&kerberos.principal(&principal)?, password);
    }
    let Some(dn) = value(DN) else {
        bail!("the maps do not say whose password is hers; set `passwords` for the sync")
    };
    let (config, origin) = (Config::read(Path::new(CONFIG))?, words(Map::Origin)?);
    // Another directory could have an entry at the same DN.
    let is_hers = |it: &&Config| {
        origin.first().map_or(config.merged.is_empty(), |name| name == it.name().as_bytes())
    };
    let directory = config
        .directories()
        .find(is_hers)
        .with_context(|| format!("{CONFIG} lacks her directory"))?;
    check_password(directory, str::from_utf8(&dn)?, password.as_bytes())
}
