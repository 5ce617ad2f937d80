//! A cluster's Secrets as a destination, with warnings of what is wrong with them or soon will be.

use std::borrow::Cow;
use std::mem;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::Map;
use nsscache_common::clock::is_later;
use nsscache_generation::parts::{MAX_PARTS, Packed, SECRET_BYTES};
use nsscache_generation::{Contents, Destination, Texts, Update};
use nsscache_net::Warn;

use super::api::{Api, Connection};
use super::layout::{KeyRef, KeyValue, Layout};
use super::ledger;
use super::published::{Published, Snapshot};
use super::publisher::Publisher;

/// What has become of one Secret.
pub struct Stored {
    pub secret: String,
    pub bytes: usize,
    pub is_changed: bool,
}

pub struct Secrets<'a> {
    connection: Connection,
    layout: Layout,
    maps: Vec<Map>,
    /// Whether they also keep the sync's ledger, which a job with an empty folder has nowhere else.
    pub keeps_state: bool,
    /// Whether other destinations wait while they are read.
    pub is_awaited: bool,
    /// Whether to publish even over a later reading of the directory.
    pub force: bool,
    warn: Warn<'a>,
    /// What the last reading leaves for the writing.
    last_read: Option<(Api<'a>, Published)>,
    /// What the last writing did.
    pub stored: Vec<Stored>,
}

impl<'a> Secrets<'a> {
    /// Nothing is asked of the cluster yet.
    pub fn new(connection: Connection, layout: Layout, mut maps: Vec<Map>, warn: Warn<'a>) -> Self {
        maps.retain(|&map| layout.holds(map));
        let (last_read, stored) = (None, Vec::new());
        Self {
            connection,
            layout,
            maps,
            keeps_state: false,
            is_awaited: false,
            force: false,
            warn,
            last_read,
            stored,
        }
    }
}

impl Destination for Secrets<'_> {
    fn read(&mut self) -> Result<Contents> {
        let mut api = Api::new(&self.connection, self.layout.clone(), self.warn)?;
        if self.is_awaited {
            api.check_that_it_answers()?;
        }
        let mut published = Published::read(&api, &self.maps)?;
        let mut current = mem::take(&mut published.contents);
        if self.keeps_state {
            ledger::read(&api, &mut current)?;
        }
        self.last_read = Some((api, published));
        Ok(current)
    }

    fn write(&mut self, Update { current, new, recheck, dry_run }: Update<'_>) -> Result<()> {
        let (mut api, published) =
            self.last_read.take().context("the Secrets have not been read")?;
        api.read_at = Some(new.read_at);
        let held = new.texts.iter().filter(|(map, _)| self.layout.holds(**map));
        let texts = match self.layout.parts {
            Some(_) => Cow::Borrowed(&new.texts),
            None => Cow::Owned(held.map(|(&map, text)| (map, text.clone())).collect()),
        };
        let (texts, warn) = (&*texts, self.warn);
        let publisher = Publisher { api: &api, texts };
        let (values, snapshot) = (publisher.values(current, &published)?, published.snapshot);
        check_sizes(&api, &values, texts, &snapshot)?;
        values.iter().for_each(|(at, _)| warn_of_old_indexes(at, &snapshot, warn));
        let (due, ledger) = (publisher.due(&values, &snapshot), current.due_ledger(new));
        let read_at = snapshot.0.values().filter_map(|secret| secret.read_at).max();
        ensure!(
            due.is_empty() || self.force || !read_at.is_some_and(|it| is_later(it, new.read_at)),
            "refused: the Secrets have a later reading of the directory than this one, so access that \
             has ended could come back; --force-write allows that"
        );
        // A missing right or an immutable Secret has to show before the first one changes.
        if dry_run || due.len() + usize::from(ledger.is_some()) > 1 {
            publisher.try_out(&due).context("no Secret was changed")?;
        }
        // The ledger goes first, or a crash could lose it. Its failure must not hold up a revocation.
        let ledger = ledger.filter(|_| !dry_run);
        let saved = ledger.map_or(Ok(()), |it| ledger::write(&api, it, current));
        let changed = match dry_run {
            true => due.into_iter().map(|(at, _)| at.secret).collect(),
            false => publisher.write_until_ours(&values, snapshot, recheck)?,
        };
        warn_of_leftovers(&api, texts);
        let stored = |(at, value): KeyValue<'_>| Stored {
            is_changed: changed.contains(&at.secret),
            bytes: value.len(),
            secret: at.secret,
        };
        self.stored = values.into_iter().map(stored).collect();
        self.stored.sort_by_key(|it| it.secret != self.layout.of_map(Map::Passwd).secret);
        self.stored.dedup_by(|next, first| {
            first.bytes += if next.secret == first.secret { next.bytes } else { 0 };
            next.secret == first.secret
        });
        saved.context("the maps are published, but not the ledger")
    }
}

const WARN_FROM_PERCENT: usize = 80;

fn check_sizes(api: &Api, values: &[KeyValue], texts: &Texts, snapshot: &Snapshot) -> Result<()> {
    let Api { layout, warn, .. } = api;
    // Parts are all of one size, so checking one will do.
    for (key_ref, content) in values.iter().take(layout.parts.map_or(usize::MAX, |_| 1)) {
        let ours =
            values.iter().filter(|(at, _)| at.secret == key_ref.secret && at.key != key_ref.key);
        let theirs =
            snapshot.beside(key_ref).filter(|(key, _)| ours.clone().all(|(at, _)| at.key != **key));
        let others = ours.clone().map(|it| it.1.len()).chain(theirs.map(|it| it.1.len()));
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
fn warn_of_old_indexes(key_ref: &KeyRef, snapshot: &Snapshot, warn: Warn<'_>) {
    let indexes = format!("{}.ix", key_ref.key);
    for (key, _) in snapshot.beside(key_ref).filter(|(key, _)| key.starts_with(&indexes)) {
        warn(&format!(
            "the Secret {} also holds {key}, which misleads libnss-cache once the map changes; remove that key",
            key_ref.secret
        ));
    }
}

/// Names the Secrets of the other layout, or of a map that is no longer made.
fn warn_of_leftovers(api: &Api<'_>, ours: &Texts) {
    let maps = Map::ALL
        .into_iter()
        .filter(|map| map.about().is_synced && (!map.about().is_implied || *map == Map::Origin));
    let maps = maps.filter(|map| api.layout.parts.is_some() || !ours.contains_key(map));
    let first_part = api.layout.parts.is_none().then(|| api.layout.of_part(0));
    let names =
        maps.map(|map| api.layout.of_map(map)).chain(first_part).map(|key_ref| key_ref.secret);
    // Our role need not name these Secrets, so an error means nothing.
    let left: Vec<_> = names.filter(|name| matches!(api.get(name), Ok(Some(_)))).collect();
    if !left.is_empty() {
        (api.warn)(&format!(
            "not updated, so a pod that mounts them misses revocations: {}; delete them once none does",
            left.join(", ")
        ));
    }
}
