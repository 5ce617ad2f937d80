//! Where a map's directory is, and how to bind to it.

use std::collections::VecDeque;
use std::mem;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use nsscache_net::tls::ClientConfig;
use nsscache_net::{Failure, Retry, is_local};

use super::ber::{OCTETS, element, nest};
use super::session::Session;
use super::uri::{self, Address};
use super::{discovery, tls};
use crate::config::Settings;
use crate::progress::Progress;
use crate::source::bounds::Bounds;

const USE_TLS: &str = "use ldaps://, or set ldap_tls_starttls";

const DEFAULT_TIMELIMIT: Duration = Duration::from_secs(120);

/// How long a server may be silent while another is waiting to be asked. If it is only slow,
/// it gets its full time once the others have failed.
pub const PATIENCE: Duration = Duration::from_secs(5);

/// Maps that agree on these can share a connection's set-up, and its retries.
const KEYS: &str = "uri bind_dn bind_password bind_password_file use_sasl sasl_mech sasl_authzid \
    timelimit retry_max retry_delay tls_starttls tls_require_cert tls_cacertdir tls_cacertfile \
    tls_certfile tls_keyfile discovery_domain site krb5_keytab krb5_principal";

pub fn is_the_same(a: &Settings<'_>, b: &Settings<'_>) -> bool {
    KEYS.split_whitespace().map(|key| format!("ldap_{key}")).all(|key| a.get(&key) == b.get(&key))
}

pub struct Server<'a> {
    replicas: Vec<Replica>,
    tls: Option<ClientConfig>,
    bind: Bind<'a>,
    /// How long to wait for each reply.
    pub timelimit: Option<Duration>,
    has_short_timelimit: bool,
    /// Whether something else waits for it, so that no replica gets more than [`PATIENCE`].
    pub is_in_a_hurry: bool,
    pub retry: Retry,
    /// The warning for a server that has refused StartTLS.
    cleartext: OnceLock<String>,
}

#[derive(Clone)]
pub struct Replica {
    pub uri: String,
    pub address: Address,
    has_tls: bool,
    /// Whether it gets StartTLS if it offers that, since a password is to travel there.
    tries_tls: bool,
    is_standby: bool,
    /// Whether it gets only [`PATIENCE`].
    is_on_trial: bool,
}

enum Bind<'a> {
    Anonymous,
    Simple {
        dn: &'a str,
        password: String,
    },
    /// A SASL bind has the identity to act as, which may be empty.
    External(&'a str),
    #[cfg(feature = "gssapi")]
    Gssapi(super::gssapi::Gssapi<'a>),
}

impl<'a> Server<'a> {
    pub fn read(settings: &Settings<'a>, bounds: &Bounds, progress: &dyn Progress) -> Result<Self> {
        let (bind, mut replicas) =
            (Bind::read(settings)?, Replica::read_all(settings, bounds, progress)?);
        let (place, advice) = (settings.place("ldap_uri"), USE_TLS);
        for Replica { uri, address, tries_tls, .. } in
            replicas.iter_mut().filter(|replica| !replica.has_tls)
        {
            match (&bind, &*address) {
                (Bind::Simple { .. }, Address::Tcp { host, .. }) if !is_local(host) => {
                    *tries_tls = settings.get("ldap_tls_starttls").is_none();
                    if !*tries_tls {
                        progress.warn(&format!(
                            "{place}: the password travels to {uri} without TLS; {advice}"
                        ));
                    }
                }
                (Bind::Anonymous | Bind::Simple { .. }, _)
                | (Bind::External(_), Address::Socket(_)) => {}
                #[cfg(feature = "gssapi")]
                (Bind::Gssapi(_), Address::Tcp { .. }) => {}
                _ => bail!("{place}: a SASL bind to {uri} needs TLS; {advice}"),
            }
        }
        let own_timelimit = settings.seconds("ldap_timelimit")?;
        let timelimit = own_timelimit.unwrap_or(DEFAULT_TIMELIMIT);
        let needs_tls = replicas.iter().any(|replica| replica.has_tls || replica.tries_tls);
        Ok(Self {
            tls: needs_tls.then(|| tls::config(settings)).transpose()?,
            replicas,
            bind,
            timelimit: Some(timelimit).filter(|limit| !limit.is_zero()),
            has_short_timelimit: own_timelimit
                .is_some_and(|limit| limit <= PATIENCE && !limit.is_zero()),
            is_in_a_hurry: false,
            retry: settings.retry("ldap")?,
            cleartext: OnceLock::new(),
        })
    }

    pub fn has_standby(&self) -> bool {
        self.replicas.len() > 1
    }

    /// What `work` gives on one replica. After a temporary fault it starts anew on the next.
    pub fn with_replica<T>(
        &self,
        bounds: &Bounds,
        progress: &dyn Progress,
        work: impl Fn(&Replica) -> Result<T, Failure>,
    ) -> Result<T> {
        let mut candidates = self.replicas.clone();
        let outcome =
            self.retry.run(Some(&bounds.deadline()), &|warning| progress.warn(warning), || {
                let mut replicas = VecDeque::from(mem::take(&mut candidates));
                let (mut temporary, mut untried) = (None, replicas.len());
                loop {
                    let mut replica = replicas.pop_front().context("no server")?;
                    untried = untried.saturating_sub(1);
                    let is_awaited = untried > 0 || self.is_in_a_hurry;
                    replica.is_on_trial = is_awaited && !self.has_short_timelimit;
                    let start = Instant::now();
                    let error =
                        match work(&replica).map_err(|failure| failure.context(&replica.uri)) {
                            Err(Failure::Temporary(error, _)) => {
                                if replica.is_on_trial
                                    && !self.is_in_a_hurry
                                    && start.elapsed() >= PATIENCE
                                {
                                    replicas.push_back(replica);
                                } else {
                                    candidates.push(replica);
                                }
                                if replicas.is_empty() {
                                    return Err(Failure::Temporary(error, None));
                                }
                                format!("{:#}", temporary.insert(error))
                            }
                            // Another replica may have a better certificate, though trying again cannot mend one.
                            Err(Failure::OfThisServer(error)) if !replicas.is_empty() => {
                                format!("{error:#}")
                            }
                            Err(Failure::OfThisServer(error)) => {
                                let Some(temporary) = temporary else { return Err(error.into()) };
                                progress.warn(&format!("{error:#}"));
                                return Err(Failure::Temporary(temporary, None));
                            }
                            outcome => return outcome,
                        };
                    progress.warn(&format!("{error}; trying the next server"));
                }
            });
        self.cleartext.get().into_iter().for_each(|warning| progress.warn(warning));
        outcome
    }

    pub fn connect<'b>(
        &self,
        replica: &Replica,
        bounds: &'b Bounds,
    ) -> Result<Session<'b>, Failure> {
        let tls = self.tls.as_ref().filter(|_| replica.has_tls || replica.tries_tls);
        let timeout = if replica.is_on_trial { Some(PATIENCE) } else { self.timelimit };
        let mut session =
            Session::open(&replica.address, (tls, replica.tries_tls), timeout, bounds)?;
        if replica.tries_tls && !session.is_secured {
            let _ = self.cleartext.set(format!(
                "the password travels to {} without TLS, which it does not offer",
                replica.uri
            ));
        }
        (session.server, session.is_standby) = (replica.uri.clone(), replica.is_standby);
        match &self.bind {
            Bind::Anonymous => {}
            Bind::Simple { dn, password } => session
                .bind(dn, element(0x80, password.as_bytes()))?
                .check(&format!("binding as {dn}"))?,
            Bind::External(identity) => session
                .bind("", sasl("EXTERNAL", identity.as_bytes()))?
                .check_sasl_bind("binding by EXTERNAL", "ldap_tls_certfile")?,
            #[cfg(feature = "gssapi")]
            Bind::Gssapi(gssapi) => {
                let Address::Tcp { host, .. } = &replica.address else {
                    return Err(anyhow::anyhow!("no host").into());
                };
                gssapi.bind(&mut session, host, &|token| sasl("GSSAPI", token))?
            }
        }
        Ok(session)
    }
}

impl Replica {
    pub fn read_all(
        settings: &Settings<'_>,
        bounds: &Bounds,
        progress: &dyn Progress,
    ) -> Result<Vec<Self>> {
        let starttls = settings.switch("ldap_tls_starttls", false)?;
        let (place, mut replicas, mut uris) = (settings.place("ldap_uri"), Vec::new(), Vec::new());
        let words = settings.required("ldap_uri")?.split([',', ' ', '\t', '\n']);
        let words = Vec::from_iter(words.filter(|word| !word.is_empty()));
        for &word in &words {
            match if word == discovery::WORD {
                discovery::uris(settings, bounds)
            } else {
                Ok(vec![word.into()])
            } {
                Err(error) if words.len() > 1 => progress.warn(&format!("{place}: {error:#}")),
                found => uris.extend(found.with_context(|| place.clone())?),
            }
        }
        for uri in uris {
            let form = "ldap://HOST, ldaps://HOST or ldapi://";
            let address = uri::parse(&uri).context(format!("{place}: not of the form {form}"))?;
            let has_tls = matches!(address, Address::Tcp { is_ldaps, .. } if is_ldaps || starttls);
            replicas.push(Self {
                uri,
                address,
                has_tls,
                tries_tls: false,
                is_standby: !replicas.is_empty(),
                is_on_trial: false,
            });
        }
        ensure!(!replicas.is_empty(), "{place}: names no server");
        Ok(replicas)
    }
}

impl<'a> Bind<'a> {
    fn read(settings: &Settings<'a>) -> Result<Self> {
        if settings.switch("ldap_use_sasl", false)? {
            return Self::read_sasl(settings).with_context(|| settings.place("ldap_sasl_mech"));
        }
        let password = settings.secret("ldap_bind_password", "NSSCACHE_LDAP_BIND_PASSWORD")?;
        let Some(dn) = settings.get("ldap_bind_dn") else { return Ok(Self::Anonymous) };
        let why = "there is no password for it, so the server would take us for anonymous";
        let password = password.context(why).with_context(|| settings.place("ldap_bind_dn"))?;
        Ok(Self::Simple { dn, password })
    }

    fn read_sasl(settings: &Settings<'a>) -> Result<Self> {
        let identity = settings.get("ldap_sasl_authzid").unwrap_or_default();
        match settings.get("ldap_sasl_mech").unwrap_or_default().to_lowercase().as_str() {
            "external" => Ok(Self::External(identity)),
            #[cfg(feature = "gssapi")]
            "gssapi" => Ok(Self::Gssapi(super::gssapi::Gssapi::read(settings, identity))),
            #[cfg(not(feature = "gssapi"))]
            "gssapi" => bail!("this build lacks GSSAPI; install the package, or run `make all`"),
            other => bail!(
                "this kind of SASL is not supported: {other:?} is neither gssapi nor external"
            ),
        }
    }
}

fn sasl(mechanism: &str, credentials: &[u8]) -> Vec<u8> {
    nest(0xa3, &[element(OCTETS, mechanism.as_bytes()), element(OCTETS, credentials)])
}
