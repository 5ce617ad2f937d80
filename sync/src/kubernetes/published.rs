//! What the Secrets hold now, and the guard that compares new maps with it.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use nsscache_common::Map;

use super::Layout;
use super::api::{Api, Secret, Slot};
use super::parts::{self, Generation};
use crate::Progress;
use crate::maps::{Change, Loss, Texts, count_entries};

/// How long another publisher gets to finish a generation that we have seen half of.
const PATIENCE: Duration = Duration::from_secs(2);

/// Secrets as they were when read, by name.
#[derive(Default)]
pub(super) struct Snapshot(pub BTreeMap<String, Secret>);

impl Snapshot {
    pub fn value(&self, slot: &Slot) -> Option<&[u8]> {
        Some(self.0.get(&slot.secret)?.data.get(&slot.key)?)
    }

    /// The other keys of the slot's Secret, with their values.
    pub fn beside(&self, slot: &Slot) -> impl Iterator<Item = (&String, &Vec<u8>)> {
        let data = self.0.get(&slot.secret).into_iter().flat_map(|secret| &secret.data);
        data.filter(|(key, _)| **key != slot.key)
    }

    /// Reads those of `layout`.
    pub fn take(api: &Api<'_>, layout: &Layout, maps: &[Map]) -> Result<Self> {
        let slots: Vec<_> = match layout.parts {
            Some(parts) => (0..parts).map(|part| layout.of_part(part)).collect(),
            None => maps.iter().map(|&map| layout.of_map(map)).collect(),
        };
        let mut snapshot = Self::default();
        for Slot { secret: name, .. } in slots {
            snapshot.0.extend(api.get(&name)?.map(|secret| (name, secret)));
        }
        Ok(snapshot)
    }
}

#[derive(Default)]
pub struct Published {
    /// What the pods get.
    pub texts: Texts,
    /// The count of the parts that hold `texts`.
    pub(super) parts: Option<usize>,
    /// All that is known of parts that make no whole.
    entries: BTreeMap<Map, usize>,
    pub(super) snapshot: Snapshot,
}

impl Published {
    pub(super) fn read(
        api: &Api<'_>,
        layout: &Layout,
        maps: &[Map],
        progress: &dyn Progress,
    ) -> Result<Self> {
        let (mut published, mut fault) = Self::read_once(api, layout, maps)?;
        if fault.is_some() {
            sleep(PATIENCE);
            (published, fault) = Self::read_once(api, layout, maps)?;
        }
        if let Some(fault) = fault {
            let guard =
                if published.entries.is_empty() { "nothing" } else { "only counts of entries" };
            progress.warn(&format!(
                "the parts that we may read make no whole ({fault:#}), so the guard has {guard} from them"
            ));
        }
        Ok(published)
    }

    /// Also gives the reason if there are parts but they make no whole.
    fn read_once(
        api: &Api<'_>,
        layout: &Layout,
        maps: &[Map],
    ) -> Result<(Self, Option<anyhow::Error>)> {
        let snapshot = Snapshot::take(api, layout, maps)?;
        // After a change of layout the pods' maps are in other Secrets, which the role may not name.
        let look_up = |slot: Slot, is_in_layout: bool| match is_in_layout {
            true => Ok(snapshot.value(&slot).map(Vec::from)),
            false => api.get_if_allowed(&slot.secret).map(|secret| secret?.data.remove(&slot.key)),
        };
        let (mut published, mut fault) = (Self::default(), None);
        if layout.parts.is_some() || snapshot.0.is_empty() {
            let own = layout.parts.unwrap_or(0);
            let (mut found, mut listed) = (Vec::new(), None::<Generation>);
            while found.len() < own.max(listed.as_ref().map_or(1, |listed| listed.parts)) {
                let part = look_up(layout.of_part(found.len()), found.len() < own)?;
                listed = listed.or_else(|| Generation::of(part.as_ref()?).ok());
                found.push(part);
            }
            let has_any = found.iter().any(Option::is_some);
            match parts::unpack(|part| Ok(found.get_mut(part).and_then(Option::take))) {
                Ok((whole, texts)) => {
                    (published.parts, published.texts) = (Some(whole.parts), texts)
                }
                Err(error) => {
                    published.entries = listed.map(|listed| listed.entries()).unwrap_or_default();
                    fault = has_any.then_some(error);
                }
            }
        }
        if published.texts.is_empty() && published.entries.is_empty() {
            for &map in maps {
                let text = look_up(layout.of_map(map), layout.parts.is_none())?;
                published.texts.extend(text.map(|text| (map, text)));
            }
        }
        Ok((Self { snapshot, ..published }, fault))
    }

    /// What `map` would lose, if it changes. One that parts no longer hold loses all.
    pub fn loss(&self, map: Map, new: &Texts) -> Option<Loss> {
        let (old, new) = (self.texts.get(&map), new.get(&map));
        let [old_text, new_text] = [old, new].map(|text| text.map_or(&[][..], Vec::as_slice));
        match self.entries.get(&map) {
            Some(&before) => {
                let after = count_entries(map, new_text);
                let removed = before.saturating_sub(after);
                (removed > 0).then_some(Loss { map, before, after, removed })
            }
            None => (old != new).then(|| Change::between(map, old_text, new_text).loss()),
        }
    }
}
