//! The API server's settings on a node of the control plane.

mod manifest;
mod settings;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use nsscache_common::access::{self, DENIED};
use serde::{Deserialize, Serialize};

use super::kubernetes::Kubernetes;
use super::reach::Reach;
use crate::fs::changes::Changes;
use crate::fs::read_if_present;
use manifest::Manifest;

/// It is mounted whole, since the mount of a file would go on showing a replaced one.
pub const FOLDER: &str = "/etc/kubernetes/nsscache";

const AUTHENTICATION: &str = "/etc/kubernetes/nsscache/authentication.json";
const WEBHOOK: &str = "/etc/kubernetes/nsscache/webhook.json";
const BEFORE: &str = "/etc/kubernetes/nsscache/.nsscache-manifest";
const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

const VERSION: u32 = 1;

/// The manifest as it last was without us.
#[derive(Serialize, Deserialize)]
struct Before {
    version: u32,
    manifest: String,
}

/// The order is one in which the API server could start after each change.
pub fn plan(wanted: &Kubernetes) -> Result<Changes> {
    let (mut changes, before) = (Changes::default(), read_before()?);
    let Some(server) = &wanted.api_server else {
        // A manifest that has been moved away may come back, and then needs its files.
        let before = before.filter(|_| Path::new(MANIFEST).exists());
        if let Some(before) = &before {
            let restored = read_manifest()?.restored(before).context(MANIFEST)?;
            changes.edit(MANIFEST, Some(restored.into_bytes()))?;
            changes.own(WEBHOOK, None, 0)?;
            changes.own(BEFORE, None, 0)?;
        }
        // An API server keeps the issuers of a file that has gone, and then cannot start.
        let is_needed = wanted.issuers.iter().any(|issuer| issuer.builtin)
            || (before.is_none() && Path::new(AUTHENTICATION).exists() && is_in_use());
        let content = is_needed.then(|| settings::authentication(wanted, &denied_list()?));
        changes.own(AUTHENTICATION, content.transpose()?, 0o644)?;
        return Ok(changes);
    };
    let manifest = read_manifest()?;
    let pointed = manifest.pointed(wanted, server).context(MANIFEST)?;
    changes.own(AUTHENTICATION, Some(settings::authentication(wanted, &denied_list()?)?), 0o644)?;
    let webhook = settings::webhook(server)?;
    if webhook.is_some() {
        changes.own(WEBHOOK, webhook.clone(), 0o644)?;
    }
    // `kubeadm upgrade` writes a new one, which is then the one to go back to.
    let before = before.filter(|_| manifest.mentions_us()).unwrap_or(manifest).text;
    let before = serde_json::to_vec(&Before { version: VERSION, manifest: before })?;
    changes.own(BEFORE, Some(before), 0o600)?;
    changes.edit(MANIFEST, Some(pointed.into_bytes()))?;
    if webhook.is_none() {
        changes.own(WEBHOOK, None, 0)?;
    }
    Ok(changes)
}

/// For `deny` and `allow`, which no fault in the manifest may hold up.
pub fn plan_denials(changes: &mut Changes, wanted: &Kubernetes, list: Option<&[u8]>) -> Result<()> {
    if wanted.issuers.iter().any(|issuer| issuer.builtin) {
        let content = settings::authentication(wanted, list.unwrap_or_default())?;
        changes.own(AUTHENTICATION, Some(content), 0o644)?;
    }
    Ok(())
}

pub fn gaps(wanted: &Kubernetes, reach: &Reach) -> Option<String> {
    let asks = wanted.api_server.is_some() || wanted.issuers.iter().any(|issuer| issuer.builtin);
    let builtin = wanted.issuers.iter().filter(|issuer| issuer.builtin).map(|issuer| &*issuer.url);
    match (&reach.control_plane, Vec::from_iter(builtin).join(", ")) {
        (Err(why), _) => asks.then(|| format!("the API server's settings are not written: {why}")),
        (Ok(()), urls) => (!urls.is_empty()).then(|| {
            format!(
                "the API server itself checks the tokens of {urls}, and never asks the cache: a \
                 user who is disabled, removed or in a denied netgroup gets in until her token expires"
            )
        }),
    }
}

/// The files that a repair would change. Only root can tell.
pub fn drift(wanted: &Kubernetes, folder: &Path) -> Vec<String> {
    if wanted.is_empty() || Reach::of(folder).control_plane.is_err() {
        return Vec::new();
    }
    match plan(wanted) {
        Ok(changes) => changes.edits().map(|edit| edit.path.into()).collect(),
        Err(_) => vec![MANIFEST.into()],
    }
}

fn denied_list() -> Result<Vec<u8>> {
    Ok(read_if_present(&Path::new(access::FOLDER).join(DENIED))?.unwrap_or_default())
}

fn read_manifest() -> Result<Manifest> {
    let text = read_if_present(Path::new(MANIFEST))?.with_context(|| {
        format!(
            "there is no {MANIFEST}; `[api_server]` is for the nodes of kubeadm's control plane"
        )
    })?;
    Manifest::parse(String::from_utf8(text).context(MANIFEST)?).context(MANIFEST)
}

fn read_before() -> Result<Option<Manifest>> {
    // Also for a dry run by a user who may not look into /etc/kubernetes.
    if !Path::new(BEFORE).exists() {
        return Ok(None);
    }
    let read = || {
        let Before { version, manifest } = serde_json::from_slice(&fs::read(BEFORE)?)?;
        ensure!(version == VERSION, "it is from a later release");
        Manifest::parse(manifest)
    };
    read().map(Some).context(BEFORE)
}

/// Whether an API server that we cannot point elsewhere reads our file.
fn is_in_use() -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let names_it = |file| {
        fs::read(file).is_ok_and(|text: Vec<u8>| {
            text.contains_str(AUTHENTICATION) && text.contains_str("--authentication-config")
        })
    };
    Path::new(BEFORE).exists()
        || processes.map(|it| it.path().join("cmdline")).chain([MANIFEST.into()]).any(names_it)
}
