//! Bringing the Secrets to hold one set of maps, whoever else is writing them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsscache_common::Map;
use nsscache_generation::parts::Packed;
use nsscache_generation::{Contents, Generation, Recheck, Texts, steps};
use nsscache_net::Warn;

use super::api::{Api, Refusal};
use super::checks::{check_sizes, warn_of_leftovers, warn_of_old_indexes};
use super::published::{Published, Snapshot};
use super::{Item, Layout, ledger};

/// How often we write in spite of another publisher, and the first of the growing pauses between.
const ROUNDS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(200);

pub(super) struct Publisher<'a> {
    pub api: &'a Api<'a>,
    pub layout: &'a Layout,
    pub recheck: Recheck<'a>,
    pub warn: Warn<'a>,
}

/// What has become of one Secret.
pub struct Stored {
    pub secret: String,
    pub bytes: usize,
    pub is_changed: bool,
}

impl Publisher<'_> {
    /// Also gives how the writing of the ledger went, which must not hold up a revocation.
    pub fn publish(
        &self,
        new: &Generation,
        held: &Contents,
        published: Published,
        dry_run: bool,
    ) -> Result<(Vec<Stored>, Result<()>)> {
        let (texts, ledger, mut kept) = (&new.texts, held.due_ledger(new), Ok(()));
        let (items, snapshot) = (self.items(texts, held, &published)?, published.snapshot);
        check_sizes(self.layout, (&items, texts), &snapshot, self.warn)?;
        items.iter().for_each(|(slot, _)| warn_of_old_indexes(slot, &snapshot, self.warn));
        let due = self.due(&items, &snapshot, texts);
        // A missing right or an immutable Secret has to show before the first one changes.
        if dry_run || due.len() + usize::from(ledger.is_some()) > 1 {
            let try_out = |(slot, content): &Item<'_>| {
                self.api.set(slot, Some(content), None, true).map(drop)
            };
            due.iter().try_for_each(try_out).context("no Secret was changed")?;
        }
        let changed = if dry_run {
            due.into_iter().map(|(slot, _)| slot.secret).collect()
        } else {
            // Before the maps, or a crash could lose it for good.
            kept =
                ledger.map_or(kept, |it| ledger::write(self.api, self.layout, it, held, self.warn));
            self.write_until_ours(&items, snapshot, texts)?
        };
        warn_of_leftovers(self.api, self.layout, &maps_of(texts), self.warn);
        let stored = |(slot, content): &Item<'_>| Stored {
            is_changed: changed.contains(&slot.secret),
            bytes: content.len(),
            secret: slot.secret.clone(),
        };
        Ok((items.iter().map(stored).collect(), kept))
    }

    /// Several Secrets cannot change at once. So every round of writes is followed by a reading of
    /// all, and by another round unless all are ours. Of two publishers, the one that writes last
    /// thus leaves its own maps, whole. Gives the names of those that had to change.
    fn write_until_ours(
        &self,
        items: &[Item<'_>],
        mut snapshot: Snapshot,
        texts: &Texts,
    ) -> Result<BTreeSet<String>> {
        let mut changed = BTreeSet::new();
        for round in 0.. {
            let due = self.due(items, &snapshot, texts);
            let Some((first, _)) = due.first() else { break };
            ensure!(
                round < ROUNDS,
                "something else keeps changing the Secret {}; stop the other publisher",
                first.secret
            );
            changed.extend(due.iter().map(|(slot, _)| slot.secret.clone()));
            let is_done = self.write(&due, &mut snapshot).context("left for the next run")?;
            if !is_done || round > 0 {
                sleep((FIRST_PAUSE * (1 << round)).mul_f64(fastrand::f64()));
            }
            snapshot = Snapshot::take(self.api, self.layout, &maps_of(texts))?;
            if !self.due(items, &snapshot, texts).is_empty() {
                let rivals = snapshot.held(self.layout, &maps_of(texts), items);
                (self.recheck)(&rivals).context("another publisher has written meanwhile")?;
            }
        }
        Ok(changed)
    }

    /// What the Secrets are to hold in the end.
    fn items<'t>(
        &self,
        texts: &'t Texts,
        held: &Contents,
        published: &Published,
    ) -> Result<Vec<Item<'t>>> {
        let Some(count) = self.layout.parts else {
            return Ok(texts
                .iter()
                .map(|(&map, text)| (self.layout.of_map(map), text.into()))
                .collect());
        };
        let slots = (0..count).map(|part| self.layout.of_part(part));
        // Compressing takes seconds, and another release may not arrive at the same bytes.
        let parts = if published.parts == Some(count) && held.texts == *texts {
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
        let mut due: Vec<_> = due.map(|(slot, part)| (slot.clone(), part[..].into())).collect();
        // A quota can refuse a new Secret that passed its trial. The old parts are then still whole.
        due.sort_by_key(|(slot, _)| snapshot.0.contains_key(&slot.secret));
        due
    }

    /// Says whether it got to the end. It stops at a Secret that has changed since `snapshot`.
    fn write(&self, due: &[Item<'_>], snapshot: &mut Snapshot) -> Result<bool> {
        for (slot, content) in due {
            let version = snapshot.0.get(&slot.secret).map(|secret| secret.version.as_str());
            match self.api.set(slot, Some(content), version, false) {
                Err(error) if Refusal::is(&error, Refusal::CONFLICT) => return Ok(false),
                version => snapshot.0.entry(slot.secret.clone()).or_default().version = version?,
            }
        }
        Ok(true)
    }
}

fn maps_of(texts: &Texts) -> Vec<Map> {
    texts.keys().copied().collect()
}
