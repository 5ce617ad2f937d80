//! The policy that is in force on this node, and the API server's manifest as it was without it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};
use nsscache_common::shown;
use nsscache_generation::policy::{ApiServer, Issuer, Labels, Leavers};
use serde::{Deserialize, Serialize};

use super::enabled::Bytes;
use super::file::{APPLIED_POLICY, StateFile, VERSION};

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AppliedPolicy {
    pub version: u32,
    /// It is empty if no policy has been applied.
    pub name: String,
    /// The items that select this node.
    pub items: Vec<String>,
    pub labels: Labels,
    pub login: Option<String>,
    pub sudo: Option<String>,
    #[serde(default, skip_serializing_if = "Kubernetes::is_empty")]
    pub kubernetes: Kubernetes,
    /// Whether the settings of PAM and of sudo could be written.
    pub has_pam: bool,
    pub has_sudo: bool,
    /// The ways to log in that the policy does not cover here.
    pub gaps: Vec<String>,
    /// Why the latest policy is not wholly in force.
    pub failure: Option<String>,
    /// Whom `deny` has shut out, so that the loss of its list shows and can be mended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub denied: Vec<Bytes>,
    /// The login rules that a pull without `--apply-policy` has taken from the feed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub feed_denials: Option<String>,
    #[serde(default, skip_serializing_if = "Bindings::is_empty")]
    pub bindings: Bindings,
    /// Those to whom it grants something, each as `user:NAME` or `group:NAME`.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub grantees: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Leavers::is_empty")]
    pub leavers: Leavers,
    /// The same, as a pull without `--apply-policy` has taken it from the feed.
    #[serde(default, skip_serializing_if = "Leavers::is_empty")]
    pub feed_leavers: Leavers,
}

/// By each denial's kind and name.
pub type Bindings = BTreeMap<String, Binding>;

/// As a login rule has them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Binding {
    pub ids: String,
    pub members: String,
}

/// What a policy means for `kubectl`: its issuers, and whom the API server is to refuse by itself.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Kubernetes {
    pub issuers: Vec<Issuer>,
    pub api_server: Option<ApiServer>,
    pub denied_users: BTreeSet<String>,
    pub denied_groups: BTreeSet<String>,
}

#[derive(Serialize, Deserialize)]
struct ManifestBackup {
    version: u32,
    manifest: String,
}

impl AppliedPolicy {
    pub fn none() -> Self {
        Self { version: VERSION, ..Self::default() }
    }

    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let file = APPLIED_POLICY.at(folder);
        let Some(json) = file.read()? else { return Ok(None) };
        let damaged = || format!("{}: it is damaged; apply the policy again", shown(&file.path));
        let policy: Self = serde_json::from_slice(&json).with_context(damaged)?;
        file.check_version(policy.version).map(|()| Some(policy))
    }

    /// Whether no policy has been applied here.
    pub fn is_for_denials_alone(&self) -> bool {
        self.name.is_empty() && self.failure.is_none()
    }
}

impl Kubernetes {
    pub(crate) fn is_empty(&self) -> bool {
        self.issuers.is_empty() && self.api_server.is_none()
    }

    /// The issuers whose tokens the API server checks by itself.
    pub(crate) fn builtin_issuers(&self) -> Vec<&Issuer> {
        self.issuers.iter().filter(|issuer| issuer.builtin).collect()
    }
}

pub(crate) fn read_manifest_backup() -> Result<Option<String>> {
    let file = StateFile::manifest_backup();
    // A dry run must also work for a user who may not look into /etc/kubernetes.
    if !file.path.exists() {
        return Ok(None);
    }
    let backup = serde_json::from_slice(&file.read()?.unwrap_or_default());
    let ManifestBackup { version, manifest } = backup.with_context(|| shown(&file.path))?;
    file.check_version(version).map(|()| Some(manifest))
}

pub(crate) fn encode_manifest_backup(manifest: String) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec(&ManifestBackup { version: VERSION, manifest })?)
}
