//! What is wrong, or soon will be, with the Secrets that we are about to write and those beside them.

use anyhow::{Result, bail};
use nsscache_common::Map;
use nsscache_generation::Texts;
use nsscache_generation::parts::{MAX_PARTS, Packed, SECRET_BYTES};
use nsscache_net::Warn;

use super::api::{Api, Slot};
use super::published::Snapshot;
use super::{Item, Layout};

const WARN_FROM_PERCENT: usize = 80;

pub fn check_sizes(
    layout: &Layout,
    (items, texts): (&[Item<'_>], &Texts),
    snapshot: &Snapshot,
    warn: Warn<'_>,
) -> Result<()> {
    // Of parts, which are all alike, one will do.
    for (slot, content) in items.iter().take(layout.parts.map_or(usize::MAX, |_| 1)) {
        let others = snapshot.beside(slot).map(|(_, value)| value.len());
        let (name, bytes) = (&slot.secret, content.len() + others.sum::<usize>());
        if bytes > SECRET_BYTES && layout.parts.is_none() {
            let fewest = Packed::new(texts)?.fewest_parts();
            bail!(
                "the Secret {name} would hold {bytes} bytes, and the limit is {SECRET_BYTES}; no Secret was changed. \
                 The way out is --parts N, with N from {fewest} to {MAX_PARTS}, and `nsscachectl watch --from` in the pods"
            );
        }
        if bytes * 100 >= SECRET_BYTES * WARN_FROM_PERCENT {
            let way_out = layout.parts.map_or("move to --parts", |_| "raise --parts");
            warn(&format!(
                "the Secret {name} is at {}% of its limit of {SECRET_BYTES} bytes; {way_out} before it is full",
                bytes * 100 / SECRET_BYTES
            ));
        }
    }
    Ok(())
}

/// libnss-cache would follow nsscache's indexes into the new text, and miss or mistake users.
pub fn warn_of_old_indexes(slot: &Slot, snapshot: &Snapshot, warn: Warn<'_>) {
    let indexes = format!("{}.ix", slot.key);
    for (key, _) in snapshot.beside(slot).filter(|(key, _)| key.starts_with(&indexes)) {
        warn(&format!(
            "the Secret {} also holds {key}, which misleads libnss-cache once the map changes; remove that key",
            slot.secret
        ));
    }
}

/// Those of the other layout, or of a map that is no longer made.
pub fn warn_of_leftovers(api: &Api<'_>, layout: &Layout, ours: &[Map], warn: Warn<'_>) {
    let maps = Map::ALL.into_iter().filter(|map| map.about().is_synced);
    let maps = maps.filter(|map| layout.parts.is_some() || !ours.contains(map));
    let first_part = layout.parts.is_none().then(|| layout.of_part(0));
    let names = maps.map(|map| layout.of_map(map)).chain(first_part).map(|slot| slot.secret);
    // The role need not name them.
    let left: Vec<_> = names.filter(|name| matches!(api.get(name), Ok(Some(_)))).collect();
    if !left.is_empty() {
        warn(&format!(
            "not updated, so a pod that mounts them misses revocations: {}; delete them once none does",
            left.join(", ")
        ));
    }
}
