//! Bringing the Secrets to hold one set of maps, whoever else is writing them.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use nsscache_generation::parts::Packed;
use nsscache_generation::{Contents, Recheck, Texts, steps};

use super::api::{Api, Refusal};
use super::layout::KeyValue;
use super::published::{Published, Snapshot};

/// How often we write in spite of another publisher, and the first of the growing pauses between.
const MAX_ROUNDS: u32 = 8;
const FIRST_PAUSE: Duration = Duration::from_millis(200);

pub struct Publisher<'a> {
    pub api: &'a Api<'a>,
    pub texts: &'a Texts,
}

impl<'a> Publisher<'a> {
    /// Several Secrets cannot change at once. So every round of writes is followed by a reading of
    /// all, and by another round unless all are ours. Of two publishers, the one that writes last
    /// thus leaves its own maps, whole. Gives the names of those that had to change.
    pub fn write_until_ours(
        &self,
        values: &[KeyValue<'_>],
        mut snapshot: Snapshot,
        recheck: Recheck<'_>,
    ) -> Result<BTreeSet<String>> {
        let maps = Vec::from_iter(self.texts.keys().copied());
        let mut changed = BTreeSet::new();
        for round in 0.. {
            let due = self.due(values, &snapshot);
            let Some((first, _)) = due.first() else { break };
            ensure!(
                round < MAX_ROUNDS,
                "something else keeps changing the Secret {}; stop the other publisher",
                first.secret
            );
            changed.extend(due.iter().map(|(at, _)| at.secret.clone()));
            let is_done = self.write(&due, &mut snapshot).context("left for the next run")?;
            if !is_done || round > 0 {
                sleep((FIRST_PAUSE * (1 << round)).mul_f64(fastrand::f64()));
            }
            snapshot = Snapshot::take(self.api, &maps)?;
            if !self.due(values, &snapshot).is_empty() {
                let rivals = snapshot.contents(&self.api.layout, &maps, values);
                recheck(&rivals).context("another publisher has written meanwhile")?;
            }
        }
        Ok(changed)
    }

    /// What the Secrets are to hold in the end.
    pub fn values(&self, current: &Contents, published: &Published) -> Result<Vec<KeyValue<'a>>> {
        let Self { api: Api { layout, .. }, texts } = *self;
        let Some(count) = layout.parts else {
            return Ok(texts
                .iter()
                .map(|(&map, text)| (layout.of_map(map), text[..].into()))
                .collect());
        };
        let key_refs = (0..count).map(|part| layout.of_part(part));
        // Compressing takes seconds, and another release may not arrive at the same bytes.
        let parts = if published.parts == Some(count) && current.texts == *texts {
            let present = |at| published.snapshot.value(&at).unwrap_or_default().into();
            key_refs.clone().map(present).collect()
        } else {
            Packed::new(texts)?.cut(count)?
        };
        Ok(key_refs.zip(parts.into_iter().map(Cow::Owned)).collect())
    }

    /// The writes that `snapshot` still needs, in order.
    pub fn due<'v>(&'v self, values: &'v [KeyValue<'_>], snapshot: &Snapshot) -> Vec<KeyValue<'v>> {
        if self.api.layout.parts.is_none() {
            let steps = steps(|map| snapshot.value(&self.api.layout.of_map(map)), self.texts);
            return steps
                .into_iter()
                .map(|(map, text)| (self.api.layout.of_map(map), text))
                .collect();
        }
        let due = values.iter().filter(|(at, part)| snapshot.value(at) != Some(part));
        let mut due: Vec<_> = due.map(|(at, part)| (at.clone(), part[..].into())).collect();
        // A quota can refuse a new Secret that passed its trial. The old parts are then still whole.
        due.sort_by_key(|(at, _)| snapshot.0.contains_key(&at.secret));
        due
    }

    /// Has the server check each write without making it.
    pub fn try_out(&self, due: &[KeyValue<'_>]) -> Result<()> {
        due.iter().try_for_each(|(at, value)| self.api.set(at, Some(value), None, true).map(drop))
    }

    /// Says whether it got to the end. It stops at a Secret that has changed since `snapshot`.
    fn write(&self, due: &[KeyValue<'_>], snapshot: &mut Snapshot) -> Result<bool> {
        for (at, content) in due {
            let version = snapshot.0.get(&at.secret).map(|secret| secret.version.as_str());
            match self.api.set(at, Some(content), version, false) {
                Err(error) if Refusal::is(&error, Refusal::CONFLICT) => return Ok(false),
                version => snapshot.0.entry(at.secret.clone()).or_default().version = version?,
            }
        }
        Ok(true)
    }
}
