//! Removing the files that no node can be fetching any more.
//!
//! A file's own age does not tell that: a snapshot may be weeks old when it is replaced. So the
//! publishers keep a list of when each was first found out of use.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nsscache_generation::feed::{Kind, Link, Manifest};

use super::folder::DRAFT;
use super::store::{FILES, Fetched, FileRequest, Store, TIME_LIMIT};

const RETIRED: &str = "retired-1.json";
const MAX_RETIRED_BYTES: u64 = 16 << 20;

/// This is longer than any pull, and than a rival takes from its first file to its manifest.
const GRACE_SECONDS: u64 = 2 * TIME_LIMIT.as_secs();

/// Whether `files` has all that `manifest` promises.
pub fn is_complete(manifest: &Manifest, files: &[String]) -> bool {
    let kinds: Vec<_> = files.iter().filter_map(|name| Kind::of_file(name)).collect();
    let has = |link: &Link, kind| link.file(kind).is_ok_and(|name| files.contains(&name));
    has(&manifest.snapshot, Kind::Snapshot)
        && manifest.policy.iter().all(|link| has(link, Kind::Policy))
        && (manifest.oldest..manifest.serial).all(|from| kinds.contains(&(Kind::Delta, from + 1)))
}

/// On a disk that `is_full`, files go at once. A node that was fetching one only has to poll again.
pub fn prune(store: &mut dyn Store, manifest: &Manifest, is_full: bool) -> Result<()> {
    let snapshot = manifest.snapshot.file(Kind::Snapshot)?;
    let policy = manifest.policy.as_ref().map(|link| link.file(Kind::Policy)).transpose()?;
    let is_out_of_use = |name: &String| match Kind::of_file(name) {
        Some((Kind::Delta, serial)) => serial <= manifest.oldest || serial > manifest.serial,
        Some((Kind::Snapshot, _)) => *name != snapshot,
        Some((Kind::Policy, _)) => Some(name) != policy.as_ref(),
        None => name.starts_with(DRAFT),
    };
    // Without the list, the wait only starts anew.
    let known: BTreeMap<_, u64> = match store.get(&FileRequest::new(RETIRED, MAX_RETIRED_BYTES))? {
        Fetched::File(json, _) => serde_json::from_slice(&json).unwrap_or_default(),
        Fetched::Missing | Fetched::Unchanged | Fetched::TooLarge => BTreeMap::new(),
    };
    let (now, mut retired) = (nsscache_common::clock::now(), BTreeMap::new());
    for name in store.list()?.into_iter().filter(is_out_of_use) {
        let since = known.get(&name).map_or(now, |&since| since.min(now));
        if is_full || now - since > GRACE_SECONDS {
            store.delete(&format!("{FILES}/{name}")).context(name)?;
        } else {
            retired.insert(name, since);
        }
    }
    if retired != known && !is_full {
        store.put(RETIRED, &serde_json::to_vec(&retired)?).context(RETIRED)?;
    }
    Ok(())
}
