//! Connecting to an LDAP server, and searching it to the very end.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ldap3::controls::{ControlType, PagedResults};
use ldap3::{LdapConn, LdapConnSettings, LdapError, LdapResult, Scope, SearchOptions};
use nsscache_common::Escaped;
use nsscache_net::{Failure, Retry};

use super::entry::{Entry, range_of};
use super::tls;
use crate::Progress;
use crate::config::Settings;

const PAGE_SIZE: i32 = 1000;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_TIMELIMIT: Duration = Duration::from_secs(120);

pub struct Server<'a> {
    uris: Vec<&'a str>,
    options: LdapConnSettings,
    bind: Option<(&'a str, String)>,
    /// How long to wait for each reply.
    timelimit: Option<Duration>,
    retry: Retry,
}

impl<'a> Server<'a> {
    pub fn read(settings: &Settings<'a>) -> Result<Self> {
        ensure!(
            !settings.switch("ldap_use_sasl", false)?,
            "{}: SASL is not supported; use a simple bind over TLS",
            settings.place("ldap_use_sasl")
        );
        let uris: Vec<_> = settings
            .required("ldap_uri")?
            .split([',', ' ', '\t', '\n'])
            .filter(|uri| !uri.is_empty())
            .collect();
        let uris =
            uris.into_iter().map(with_host).collect::<Option<Vec<_>>>().with_context(|| {
                format!(
                    "{}: not of the form ldap://HOST, ldaps://HOST or ldapi://",
                    settings.place("ldap_uri")
                )
            })?;
        ensure!(!uris.is_empty(), "{}: names no server", settings.place("ldap_uri"));
        let timelimit = Some(settings.seconds("ldap_timelimit")?.unwrap_or(DEFAULT_TIMELIMIT))
            .filter(|limit| !limit.is_zero());
        let starttls = settings.switch("ldap_tls_starttls", false)?;
        let mut options = LdapConnSettings::new()
            .set_conn_timeout(CONNECT_TIMEOUT.min(timelimit.unwrap_or(CONNECT_TIMEOUT)))
            .set_starttls(starttls);
        if starttls || uris.iter().any(|uri| uri.to_lowercase().starts_with("ldaps:")) {
            options = options.set_config(tls::config(settings)?);
        }
        let bind = match (
            settings.get("ldap_bind_dn"),
            settings.secret("ldap_bind_password", "NSSCACHE_LDAP_BIND_PASSWORD")?,
        ) {
            (Some(_), None) => bail!(
                "{}: there is no password for it, so the server would take us for anonymous",
                settings.place("ldap_bind_dn")
            ),
            (dn, password) => dn.zip(password),
        };
        Ok(Self { uris, options, bind, timelimit, retry: settings.retry("ldap")? })
    }

    /// What `work` gives on one connection. After a passing fault it starts anew, on the next server.
    pub fn with_session<T>(
        &self,
        progress: &dyn Progress,
        work: impl Fn(&mut Session) -> Result<T, Failure>,
    ) -> Result<T> {
        self.retry.run(&|warning| progress.warn(warning), || {
            let mut uris = self.uris.iter().peekable();
            loop {
                let uri = uris.next().context("no server")?;
                match self.connect(uri).and_then(|mut session| work(&mut session)) {
                    Err(Failure::Passing(error, _)) if uris.peek().is_some() => {
                        progress.warn(&format!("{uri}: {error:#}; trying the next server"))
                    }
                    outcome => return outcome.map_err(|failure| failure.context(uri)),
                }
            }
        })
    }

    fn connect(&self, uri: &str) -> Result<Session, Failure> {
        let connection = LdapConn::with_settings(self.options.clone(), uri)
            .map_err(|error| broken(error, "connecting"))?;
        let mut session = Session { connection, timelimit: self.timelimit };
        if let Some((dn, password)) = &self.bind {
            let result = session
                .next()
                .simple_bind(dn, password)
                .map_err(|error| broken(error, "binding"))?;
            succeeded(&result, &format!("binding as {dn}"))?;
        }
        Ok(session)
    }
}

pub struct Search<'a> {
    pub base: &'a str,
    pub scope: Scope,
    pub filter: &'a str,
}

pub struct Session {
    connection: LdapConn,
    timelimit: Option<Duration>,
}

impl Session {
    /// Shows `visit` each page of entries. It fails unless every page ends in success.
    pub fn search(
        &mut self,
        search: &Search<'_>,
        attributes: &[&str],
        mut visit: impl FnMut(Vec<Entry>),
    ) -> Result<(), Failure> {
        let mut cookie = Vec::new();
        loop {
            self.connection.with_controls(PagedResults { size: PAGE_SIZE, cookie });
            let (mut entries, result) = self.request(search, attributes)?;
            succeeded(&result, &format!("searching {}", search.base))?;
            entries.iter_mut().try_for_each(|entry| self.complete_ranges(entry))?;
            visit(entries);
            let paging = result
                .ctrls
                .iter()
                .find(|control| matches!(control.0, Some(ControlType::PagedResults)));
            cookie =
                paging.map(|control| control.1.parse::<PagedResults>().cookie).unwrap_or_default();
            if cookie.is_empty() {
                return Ok(());
            }
        }
    }

    /// One entry that `search` finds, for a diagnosis that may as well fail.
    pub fn any(&mut self, search: &Search<'_>, attributes: &[&str]) -> Option<Entry> {
        self.connection.with_search_options(SearchOptions::new().sizelimit(1));
        self.request(search, attributes).ok()?.0.pop()
    }

    /// Active Directory sends a long attribute in slices, and the next only when asked.
    fn complete_ranges(&mut self, entry: &mut Entry) -> Result<(), Failure> {
        for (name, values) in &mut entry.attributes {
            let Some((plain, _, mut last)) = range_of(name) else { continue };
            let (plain, dn) = (plain.to_owned(), String::from_utf8_lossy(&entry.dn));
            while let Some(end) = last {
                let search = Search { base: &dn, scope: Scope::Base, filter: "(objectClass=*)" };
                let (entries, result) =
                    self.request(&search, &[&format!("{plain};range={}-*", end + 1)])?;
                succeeded(&result, &format!("reading {}", Escaped(&entry.dn)))?;
                let next = entries.into_iter().flat_map(|entry| entry.attributes).find_map(
                    |(name, slice)| {
                        let (_, _, high) = range_of(&name).filter(|&(_, low, high)| {
                            low == end + 1 && high.is_none_or(|high| high >= low)
                        })?;
                        Some((slice, high))
                    },
                );
                let missing = || {
                    Failure::Passing(
                        anyhow!(
                            "{}: the server withheld {plain} after value {end}",
                            Escaped(&entry.dn)
                        ),
                        None,
                    )
                };
                let (slice, high) = next.ok_or_else(missing)?;
                values.extend(slice);
                last = high;
            }
            *name = plain.into_bytes();
        }
        Ok(())
    }

    fn request(
        &mut self,
        search: &Search<'_>,
        attributes: &[&str],
    ) -> Result<(Vec<Entry>, LdapResult), Failure> {
        let found = self
            .next()
            .search(search.base, search.scope, search.filter, attributes)
            .map_err(|error| broken(error, "searching"))?;
        Ok((found.0.into_iter().map(Entry::decode).collect::<Result<_>>()?, found.1))
    }

    /// The connection, set up for one operation.
    fn next(&mut self) -> &mut LdapConn {
        match self.timelimit {
            Some(limit) => self.connection.with_timeout(limit),
            None => &mut self.connection,
        }
    }
}

/// OpenLDAP lets a URI leave out its host, and ldap3 does not.
fn with_host(uri: &str) -> Option<&str> {
    let (scheme, rest) = uri.split_once("://")?;
    let default = match scheme.to_lowercase().as_str() {
        "ldap" => "ldap://localhost",
        "ldaps" => "ldaps://localhost",
        "ldapi" => "ldapi://%2Fvar%2Frun%2Fslapd%2Fldapi",
        _ => return None,
    };
    Some(if rest.is_empty() || rest == "/" { default } else { uri })
}

fn broken(error: LdapError, doing: &str) -> Failure {
    use LdapError::{EndOfStream, OpSend, ResultRecv, Timeout};
    let cause = if let Timeout { .. } = error {
        "timed out".into()
    } else if let EndOfStream | OpSend { .. } | ResultRecv { .. } = error {
        "the connection was lost".into()
    } else {
        error.to_string()
    };
    Failure::Passing(anyhow!("{doing}: {cause}"), None)
}

fn succeeded(result: &LdapResult, doing: &str) -> Result<(), Failure> {
    let meaning = match result.rc {
        0 => return Ok(()),
        3 => "the server's time limit cut the result short",
        4 | 11 => "the server's size limit cut the result short; raise it for this account",
        8 | 13 => "the server requires TLS or stronger authentication",
        10 => "the server refers to another one, and referrals are not followed",
        32 => "no such base",
        49 => "invalid credentials",
        50 => "access denied",
        51..=53 => "the server is busy, unavailable or unwilling",
        _ => "it failed",
    };
    let error = anyhow!(
        "{doing}: {meaning} (LDAP result {} {})",
        result.rc,
        Escaped(result.text.as_bytes())
    );
    Err(if matches!(result.rc, 3 | 51..=53) {
        Failure::Passing(error, None)
    } else {
        Failure::Lasting(error)
    })
}
