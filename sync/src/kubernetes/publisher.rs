//! Bringing the Secrets to hold one set of maps, whoever else is writing them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use nsscache_common::Map;

use super::api::{Api, Refusal, Slot};
use super::parts::{MAX_PARTS, Packed};
use super::published::{Snapshot, value_if_allowed};
use super::{Connection, Layout, Published, SECRET_BYTES};
use crate::Progress;
use crate::maps::{Texts, steps};

const WARN_FROM_PERCENT: usize = 80;

/// How often we write in spite of another publisher, and the first of the growing pauses between.
const ROUNDS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(200);

/// A slot, and what it is to hold.
type Item<'a> = (Slot, Cow<'a, [u8]>);

pub struct Publisher<'a> {
    api: Api<'a>,
    layout: &'a Layout,
    progress: &'a dyn Progress,
}

/// What has become of one Secret.
pub struct Stored {
    pub secret: String,
    pub bytes: usize,
    pub is_changed: bool,
}

impl<'a> Publisher<'a> {
    pub fn new(
        connection: &Connection,
        layout: &'a Layout,
        progress: &'a dyn Progress,
    ) -> Result<Self> {
        Ok(Self { api: Api::new(connection, progress)?, layout, progress })
    }

    pub fn read(&self, maps: &[Map]) -> Result<Published> {
        Published::read(&self.api, self.layout, maps, self.progress)
    }

    /// Several Secrets cannot change at once. So every round of writes is followed by a reading of
    /// all, and by another round unless all are ours. Of two publishers, the one that writes last
    /// thus leaves its own maps, whole.
    pub fn publish(
        &self,
        texts: &Texts,
        published: Published,
        dry_run: bool,
    ) -> Result<Vec<Stored>> {
        let items = self.items(texts, &published)?;
        let (mut snapshot, mut changed) = (published.snapshot, BTreeSet::new());
        self.check_sizes(&items, &snapshot, texts)?;
        self.warn_of_old_indexes(&items, &snapshot);
        let maps: Vec<_> = texts.keys().copied().collect();
        for round in 0.. {
            let due = self.due(&items, &snapshot, texts);
            let Some((first, _)) = due.first() else { break };
            if round == ROUNDS {
                bail!(
                    "something else keeps changing the Secret {}; stop the other publisher",
                    first.secret
                );
            }
            changed.extend(due.iter().map(|(slot, _)| slot.secret.clone()));
            // A missing right or an immutable Secret has to show before the first one changes.
            if dry_run || (round == 0 && due.len() > 1) {
                let try_out =
                    |(slot, content): &Item<'_>| self.api.set(slot, content, None, true).map(drop);
                due.iter().try_for_each(try_out).context("no Secret was changed")?;
            }
            if dry_run {
                break;
            }
            let is_done = self.write(&due, &mut snapshot).context("left for the next run")?;
            if !is_done || round > 0 {
                sleep((FIRST_PAUSE * (1 << round)).mul_f64(fastrand::f64()));
            }
            snapshot = Snapshot::take(&self.api, self.layout, &maps)?;
        }
        let stored = |(slot, content): Item<'_>| Stored {
            is_changed: changed.contains(&slot.secret),
            bytes: content.len(),
            secret: slot.secret,
        };
        Ok(items.into_iter().map(stored).collect())
    }

    /// The sync's list of deleted users, which a job with an empty folder has nowhere else.
    pub fn departed(&self) -> Result<Vec<u8>> {
        Ok(value_if_allowed(&self.api, &self.layout.of_departed())?.unwrap_or_default())
    }

    /// A failure here must not hold up a revocation, so it is only a warning.
    pub fn keep_departed(&self, list: &[u8]) {
        if let Err(error) = self.api.set(&self.layout.of_departed(), list, None, false) {
            self.progress.warn(&format!("deleted users may return to their groups: {error:#}"));
        }
    }

    /// What the Secrets are to hold in the end.
    fn items<'t>(&self, texts: &'t Texts, published: &Published) -> Result<Vec<Item<'t>>> {
        let Some(count) = self.layout.parts else {
            return Ok(texts
                .iter()
                .map(|(&map, text)| (self.layout.of_map(map), text.into()))
                .collect());
        };
        let slots = (0..count).map(|part| self.layout.of_part(part));
        // Compressing takes seconds, and another release may not arrive at the same bytes.
        let parts = if published.parts == Some(count) && published.texts == *texts {
            let present = |slot| published.snapshot.value(&slot).unwrap_or_default().into();
            slots.clone().map(present).collect()
        } else {
            Packed::new(texts)?.cut(count)?
        };
        Ok(slots.zip(parts.into_iter().map(Cow::Owned)).collect())
    }

    /// The writes that `snapshot` still needs, in order.
    fn due<'t>(
        &self,
        items: &'t [Item<'_>],
        snapshot: &Snapshot,
        texts: &'t Texts,
    ) -> Vec<Item<'t>> {
        if self.layout.parts.is_none() {
            let steps = steps(|map| snapshot.value(&self.layout.of_map(map)), texts);
            return steps.into_iter().map(|(map, text)| (self.layout.of_map(map), text)).collect();
        }
        let due = items.iter().filter(|(slot, part)| snapshot.value(slot) != Some(part));
        due.map(|(slot, part)| (slot.clone(), part[..].into())).collect()
    }

    /// Says whether it got to the end. It stops at a Secret that has changed since `snapshot`.
    fn write(&self, due: &[Item<'_>], snapshot: &mut Snapshot) -> Result<bool> {
        for (slot, content) in due {
            let version = snapshot.0.get(&slot.secret).map(|secret| secret.version.as_str());
            match self.api.set(slot, content, version, false) {
                Err(error) if Refusal::is(&error, Refusal::CONFLICT) => return Ok(false),
                version => snapshot.0.entry(slot.secret.clone()).or_default().version = version?,
            }
        }
        Ok(true)
    }

    /// libnss-cache would follow them into the new text, and miss or mistake users.
    fn warn_of_old_indexes(&self, items: &[Item<'_>], snapshot: &Snapshot) {
        for (slot, _) in items {
            let indexes = format!("{}.ix", slot.key);
            for (key, _) in snapshot.beside(slot).filter(|(key, _)| key.starts_with(&indexes)) {
                self.progress.warn(&format!(
                    "the Secret {} also holds {key}, which misleads libnss-cache once the map changes; remove that key",
                    slot.secret
                ));
            }
        }
    }

    fn check_sizes(&self, items: &[Item<'_>], snapshot: &Snapshot, texts: &Texts) -> Result<()> {
        // Of parts, which are all alike, one will do.
        for (slot, content) in items.iter().take(self.layout.parts.map_or(usize::MAX, |_| 1)) {
            let others = snapshot.beside(slot).map(|(_, value)| value.len());
            let (name, bytes) = (&slot.secret, content.len() + others.sum::<usize>());
            if bytes > SECRET_BYTES && self.layout.parts.is_none() {
                let fewest = Packed::new(texts)?.fewest_parts();
                bail!(
                    "the Secret {name} would hold {bytes} bytes, and the limit is {SECRET_BYTES}; no Secret was changed. \
                     The way out is --parts N, with N from {fewest} to {MAX_PARTS}, and `nsscachectl watch --from` in the pods"
                );
            }
            if bytes * 100 >= SECRET_BYTES * WARN_FROM_PERCENT {
                let way_out = self.layout.parts.map_or("move to --parts", |_| "raise --parts");
                self.progress.warn(&format!(
                    "the Secret {name} is at {}% of its limit of {SECRET_BYTES} bytes; {way_out} before it is full",
                    bytes * 100 / SECRET_BYTES
                ));
            }
        }
        Ok(())
    }
}
