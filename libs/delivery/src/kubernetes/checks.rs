//! What is wrong, or soon will be, with the Secrets that we are about to write and those beside them.

use anyhow::{Result, bail};
use nsscache_common::Map;
use nsscache_generation::Texts;
use nsscache_generation::parts::{MAX_PARTS, Packed, SECRET_BYTES};
use nsscache_net::Warn;

use super::api::Api;
use super::layout::{KeyRef, KeyValue, Layout};
use super::published::Snapshot;

const WARN_FROM_PERCENT: usize = 80;

pub fn check_sizes(
    layout: &Layout,
    (values, texts): (&[KeyValue<'_>], &Texts),
    snapshot: &Snapshot,
    warn: Warn<'_>,
) -> Result<()> {
    // Parts are all of one size, so checking one will do.
    for (key_ref, content) in values.iter().take(layout.parts.map_or(usize::MAX, |_| 1)) {
        let others = snapshot.beside(key_ref).map(|(_, value)| value.len());
        let (name, bytes) = (&key_ref.secret, content.len() + others.sum::<usize>());
        if bytes > SECRET_BYTES && layout.parts.is_none() {
            let fewest = Packed::new(texts)?.fewest_parts();
            bail!(
                "the Secret {name} would hold {bytes} bytes, and the limit is {SECRET_BYTES}; no Secret was changed. \
                 The way out is --parts N, with N from {fewest} to {MAX_PARTS}, and `nsscachectl watch --from` in the pods"
            );
        }
        if bytes * 100 >= SECRET_BYTES * WARN_FROM_PERCENT {
            let remedy = layout.parts.map_or("move to --parts", |_| "raise --parts");
            warn(&format!(
                "the Secret {name} is at {}% of its limit of {SECRET_BYTES} bytes; {remedy} before it is full",
                bytes * 100 / SECRET_BYTES
            ));
        }
    }
    Ok(())
}

/// libnss-cache would follow nsscache's indexes into the new text, and miss or mistake users.
pub fn warn_of_old_indexes(key_ref: &KeyRef, snapshot: &Snapshot, warn: Warn<'_>) {
    let indexes = format!("{}.ix", key_ref.key);
    for (key, _) in snapshot.beside(key_ref).filter(|(key, _)| key.starts_with(&indexes)) {
        warn(&format!(
            "the Secret {} also holds {key}, which misleads libnss-cache once the map changes; remove that key",
            key_ref.secret
        ));
    }
}

/// Names the Secrets of the other layout, or of a map that is no longer made.
pub fn warn_of_leftovers(api: &Api<'_>, layout: &Layout, ours: &Texts, warn: Warn<'_>) {
    let maps = Map::ALL.into_iter().filter(|map| map.about().is_synced);
    let maps = maps.filter(|map| layout.parts.is_some() || !ours.contains_key(map));
    let first_part = layout.parts.is_none().then(|| layout.of_part(0));
    let names = maps.map(|map| layout.of_map(map)).chain(first_part).map(|key_ref| key_ref.secret);
    // Our role need not name these Secrets, so an error means nothing.
    let left: Vec<_> = names.filter(|name| matches!(api.get(name), Ok(Some(_)))).collect();
    if !left.is_empty() {
        warn(&format!(
            "not updated, so a pod that mounts them misses revocations: {}; delete them once none does",
            left.join(", ")
        ));
    }
}
