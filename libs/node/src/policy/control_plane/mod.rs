//! The API server's settings on a node of the control plane.

mod manifest;
mod settings;
mod turn;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, bail};
use bstr::ByteSlice;
use nsscache_common::{access, shown};

use crate::fs::changes::Changes;
use crate::fs::read_if_present;
use crate::state::policy::{Kubernetes, encode_manifest_backup, read_manifest_backup};
use crate::state::{DENY_LIST, StateFile};
use crate::system::host_name;
use manifest::Manifest;
pub use settings::FOLDER;
use settings::{AUTHENTICATION, WEBHOOK};

const MANIFEST: &str = "/etc/kubernetes/manifests/kube-apiserver.yaml";

/// The changes come in an order in which the API server could start after each of them.
pub fn plan(wanted: &Kubernetes) -> Result<Changes> {
    let backup = read_manifest_backup()?.map(Manifest::parse).transpose();
    let backup = backup.with_context(|| shown(&StateFile::manifest_backup().path))?;
    let Some(server) = &wanted.api_server else { return plan_restoring(wanted, backup) };
    let (mut changes, manifest) = (Changes::default(), read_manifest()?);
    let edited = manifest.with_our_settings(wanted, server).context(MANIFEST)?;
    plan_authentication(&mut changes, wanted, &deny_list()?)?;
    if let Some(webhook) = settings::webhook(server)? {
        changes.write_as_root(WEBHOOK, webhook, 0o644)?;
    }
    // `kubeadm upgrade` writes a new manifest, which is then the one to go back to.
    let backup = backup.filter(|_| manifest.mentions_us()).unwrap_or(manifest).text;
    StateFile::manifest_backup().plan(&mut changes, Some(encode_manifest_backup(backup)?))?;
    changes.edit(MANIFEST, Some(edited.into_bytes()))?;
    if server.webhook.is_none() {
        changes.remove(WEBHOOK)?;
    }
    Ok(changes)
}

pub fn restarts_server(changes: &Changes) -> bool {
    changes.touches(MANIFEST) && command_lines().any(|it| is_api_server(&it))
}

/// Fails while another API server may be down. Somebody who applies a policy by hand takes care of that
/// herself where the cluster cannot be asked.
pub fn take_turn(is_by_hand: bool) -> Result<()> {
    let address = read_manifest()?.address().map(|it| format!("/{it}"));
    let name = host_name::full()? + &address.unwrap_or_default();
    match turn::take(&name) {
        Ok(None) => Ok(()),
        Ok(Some(why)) => bail!("{MANIFEST} waits for its turn to change, since {why}"),
        Err(_) if is_by_hand => Ok(()),
        Err(error) => bail!(
            "{MANIFEST} waits, since the cluster cannot say whether another API server is restarting: {error:#}; `policy apply` does not wait for that"
        ),
    }
}

/// The part of [`plan`] that needs no restart.
pub fn plan_issuers(changes: &mut Changes, wanted: &Kubernetes) -> Result<()> {
    if Path::new(AUTHENTICATION).exists() {
        plan_authentication(changes, wanted, &deny_list()?)
    } else {
        Ok(())
    }
}

/// Takes our settings out of the manifest, for a policy that has no `[api_server]`.
fn plan_restoring(wanted: &Kubernetes, backup: Option<Manifest>) -> Result<Changes> {
    let mut changes = Changes::default();
    // A manifest that has been moved away may come back, and then needs its files.
    let backup = backup.filter(|_| Path::new(MANIFEST).exists());
    if let Some(backup) = &backup {
        let restored = read_manifest()?.restored(backup).context(MANIFEST)?;
        changes.edit(MANIFEST, Some(restored.into_bytes()))?;
        changes.remove(WEBHOOK)?;
        changes.remove(StateFile::manifest_backup().path)?;
    }
    // An API server keeps the issuers of a file that has gone, and then cannot start.
    if !wanted.builtin_issuers().is_empty()
        || (backup.is_none() && Path::new(AUTHENTICATION).exists() && is_in_use())
    {
        plan_authentication(&mut changes, wanted, &deny_list()?)?;
    } else {
        changes.remove(AUTHENTICATION)?;
    }
    Ok(changes)
}

/// Plans `deny` and `allow`, which no fault in the manifest may hold up.
pub fn plan_denials(changes: &mut Changes, wanted: &Kubernetes, list: Option<&[u8]>) -> Result<()> {
    if !wanted.builtin_issuers().is_empty() {
        plan_authentication(changes, wanted, list.unwrap_or_default())?;
    }
    Ok(())
}

/// Says what the policy does not cover at the API server.
pub fn gap(wanted: &Kubernetes, can_write: &Result<(), String>) -> Option<String> {
    let urls = Vec::from_iter(wanted.builtin_issuers().iter().map(|it| &*it.url)).join(", ");
    match can_write {
        Err(why) => (wanted.api_server.is_some() || !urls.is_empty())
            .then(|| format!("the API server's settings are not written: {why}")),
        Ok(()) => (!urls.is_empty()).then(|| {
            format!(
                "the API server itself checks the tokens of {urls}, and never asks the cache: a \
                 user who is disabled, removed or in a denied netgroup gets in until her token expires"
            )
        }),
    }
}

/// The files that a repair would change.
pub fn drift(wanted: &Kubernetes) -> Vec<String> {
    match plan(wanted) {
        Ok(changes) => changes.edits().map(|edit| edit.path.into()).collect(),
        Err(_) => vec![MANIFEST.into()],
    }
}

fn plan_authentication(changes: &mut Changes, wanted: &Kubernetes, deny_list: &[u8]) -> Result<()> {
    let release = read_manifest().ok().and_then(|it| it.release());
    changes.write_as_root(
        AUTHENTICATION,
        settings::authentication(wanted, deny_list, release)?,
        0o644,
    )
}

fn deny_list() -> Result<Vec<u8>> {
    Ok(DENY_LIST.at(Path::new(access::FOLDER)).read()?.unwrap_or_default())
}

fn read_manifest() -> Result<Manifest> {
    let Some(text) = read_if_present(Path::new(MANIFEST))? else {
        bail!("there is no {MANIFEST}; `[api_server]` is for the nodes of kubeadm's control plane");
    };
    Manifest::parse(String::from_utf8(text).context(MANIFEST)?).context(MANIFEST)
}

/// Whether an API server that we cannot point elsewhere reads our file.
fn is_in_use() -> bool {
    let names_it = |text: Vec<u8>| {
        text.contains_str(AUTHENTICATION) && text.contains_str("--authentication-config")
    };
    StateFile::manifest_backup().path.exists()
        || command_lines().chain(fs::read(MANIFEST)).any(names_it)
}

fn command_lines() -> impl Iterator<Item = Vec<u8>> {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes.filter_map(|it| fs::read(it.path().join("cmdline")).ok())
}

fn is_api_server(command_line: &[u8]) -> bool {
    command_line.split_str("\0").next().is_some_and(|it| it.ends_with(b"kube-apiserver"))
}

#[cfg(test)]
mod tests;
