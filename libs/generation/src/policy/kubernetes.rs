//! The entries that are about Kubernetes. `docs/reference/kubectl.md` has their meaning.
//!
//! Whatever an API server would refuse is refused here, since it does not start from such a file.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, anyhow, ensure};
use rustls_pki_types::CertificateDer;
use rustls_pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use url::Url;

use crate::identity_kind::Match;

/// What the names of Kubernetes's own users and groups start with.
const RESERVED: &str = "system:";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Issuer {
    pub url: String,
    #[serde(default)]
    pub audiences: BTreeSet<String>,
    #[serde(default)]
    pub claim: String,
    #[serde(default)]
    pub domains: BTreeSet<String>,
    #[serde(default)]
    pub prefix: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    groups_prefix: Option<String>,
    pub ca: Option<String>,
    pub discovery_url: Option<String>,
    pub groups_claim: Option<String>,
    #[serde(default)]
    pub admit_unknown: bool,
    #[serde(default)]
    pub required_claims: BTreeMap<String, String>,
    #[serde(default)]
    pub builtin: bool,
    #[serde(rename = "match", default, skip_serializing_if = "Option::is_none")]
    pub match_by: Option<Match>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub assume_email_verified: bool,
    #[serde(skip_serializing)]
    exist: Option<bool>,
}

/// Asks for kubeadm's manifest to be kept in step with the policy.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApiServer {
    pub webhook: Option<String>,
    pub webhook_ca: Option<String>,
    /// Paths on the control plane's node.
    pub client_cert: Option<String>,
    pub client_key: Option<String>,
    #[serde(skip_serializing)]
    exist: Option<bool>,
}

impl Issuer {
    pub fn groups_prefix(&self) -> &str {
        self.groups_prefix.as_ref().unwrap_or(&self.prefix)
    }

    /// Gives `None` for a value that is in none of its domains, if it has any.
    pub fn without_domain<'a>(&self, value: &'a str) -> Option<&'a str> {
        let is_listed =
            |(_, domain): &(&str, &str)| self.domains.contains(&domain.to_ascii_lowercase());
        if self.domains.is_empty() {
            Some(value)
        } else {
            Some(value.split_once('@').filter(is_listed)?.0)
        }
    }

    /// What its claim is compared with, in this order.
    pub(crate) fn kinds(&self, is_an_address: bool) -> &[Match] {
        match (&self.match_by, &*self.claim) {
            (Some(kind), _) => std::slice::from_ref(kind),
            (None, "email") => &[Match::Mail],
            (None, "upn") => &[Match::Upn],
            _ if is_an_address => &[Match::Upn],
            (None, "preferred_username") => &[Match::Name],
            _ => &[Match::Id],
        }
    }

    /// The keys that lead to the groups, if they may be inside an object. A claim that is named by a
    /// URL has dots of its own.
    pub fn groups_path(&self) -> Option<Vec<&str>> {
        let claim =
            self.groups_claim.as_ref().filter(|it| it.contains('.') && !it.contains([':', '/']))?;
        Some(claim.split('.').collect())
    }

    /// Gives `None` if the entry says `exist = false`.
    pub(super) fn checked(mut self) -> Result<Option<Self>> {
        ensure!(
            !self.url.is_empty() && !self.url.contains(char::is_control),
            "its `url` is not one"
        );
        if self.exist.take() == Some(false) {
            return Ok(None);
        }
        check_url("url", &self.url)?;
        if let Some(discovery) = &self.discovery_url {
            check_url("discovery_url", discovery)?;
            ensure!(
                discovery.trim_end_matches('/') != self.url.trim_end_matches('/'),
                "`discovery_url` is the whole URL of the document, not that of the issuer"
            );
        }
        check_prefix(&self.prefix)?;
        check_prefix(self.groups_prefix()).context("`groups_prefix`")?;
        ensure!(
            !self.audiences.is_empty() && !self.audiences.contains(""),
            "an issuer needs `audiences`: the client ids that its tokens may be for"
        );
        ensure!(!self.claim.is_empty(), "an issuer needs `claim`, such as \"email\"");
        ensure!(
            self.claim != "email" || !self.domains.is_empty(),
            "with the claim `email`, an issuer needs `domains`"
        );
        for domain in &self.domains {
            let is_foreign = |it: char| it.is_whitespace() || "@*".contains(it);
            ensure!(!domain.is_empty() && !domain.contains(is_foreign), "{domain:?} is no domain");
        }
        ensure!(
            self.groups_claim.iter().chain(self.required_claims.keys()).all(|it| !it.is_empty()),
            "a claim's name is empty"
        );
        ensure!(
            !self.admit_unknown || self.groups_claim.is_some(),
            "`admit_unknown` needs `groups_claim`"
        );
        self.domains = self.domains.iter().map(|domain| domain.to_ascii_lowercase()).collect();
        self.ca = self.ca.as_deref().map(plain_pem).transpose().context("`ca`")?;
        Ok(Some(self))
    }
}

impl ApiServer {
    /// Gives `None` if the entry says `exist = false`.
    pub(super) fn checked(mut self) -> Result<Option<Self>> {
        if self.exist.take() == Some(false) {
            return Ok(None);
        }
        self.webhook.iter().try_for_each(|url| check_url("webhook", url))?;
        ensure!(
            self.webhook.is_some() || (self.webhook_ca.is_none() && self.client_cert.is_none()),
            "`webhook_ca` and `client_cert` need `webhook`"
        );
        ensure!(
            self.client_cert.is_some() == self.client_key.is_some(),
            "`client_cert` and `client_key` go together"
        );
        for path in self.client_cert.iter().chain(&self.client_key) {
            ensure!(path.starts_with('/') && !path.contains("/../"), "{path:?} is no full path");
        }
        self.webhook_ca =
            self.webhook_ca.as_deref().map(plain_pem).transpose().context("`webhook_ca`")?;
        Ok(Some(self))
    }
}

pub fn check_prefix(prefix: &str) -> Result<()> {
    ensure!(!prefix.is_empty(), "`prefix` is missing or empty; give one such as \"dir:\"");
    ensure!(
        !prefix.starts_with(RESERVED) && !RESERVED.starts_with(prefix),
        "the prefix {prefix:?} can yield a name that starts with `{RESERVED}`"
    );
    // The name travels in an HTTP header, which loses its outer blanks.
    ensure!(
        !prefix.contains(|it: char| it.is_whitespace() || it.is_control()),
        "the prefix {prefix:?} holds a blank or a control character"
    );
    Ok(())
}

pub fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(pem.as_bytes()).collect();
    let is_x509 = |it: &CertificateDer<'_>| webpki::anchor_from_trusted_cert(it).is_ok();
    all.ok()
        .filter(|all| !all.is_empty() && all.iter().all(is_x509))
        .context("it is not the text of one or more certificates in PEM")
}

/// People indent PEM, and an API server then finds no certificate in it.
fn plain_pem(text: &str) -> Result<String> {
    ensure!(!text.contains("PRIVATE KEY"), "it holds a private key, which every node would get");
    let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
    let plain: String = lines.flat_map(|line| [line, "\n"]).collect();
    certificates(&plain).map(|_| plain)
}

fn check_url(key: &str, text: &str) -> Result<()> {
    let url = Url::parse(text).map_err(|error| anyhow!("`{key}` is no URL: {error}"))?;
    let is_escape = |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    ensure!(
        text.strip_prefix("https://").is_some_and(|rest| !rest.starts_with('/'))
            && url.username().is_empty()
            && url.password().is_none()
            && text.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#\\".contains(&byte))
            && text.split('%').skip(1).all(is_escape),
        "`{key}` has to be a plain https:// URL, with no user, query or fragment"
    );
    Ok(())
}
