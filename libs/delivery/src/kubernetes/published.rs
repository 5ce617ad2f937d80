//! What the Secrets hold now.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use nsscache_common::Map;
use nsscache_generation::Contents;
use nsscache_generation::parts;
use nsscache_net::Warn;

use super::api::{Api, Secret, Slot};
use super::{Item, Layout};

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

    /// What these Secrets hold. Of parts that make no whole, the headers of those not `ours` tell.
    pub fn held(&self, layout: &Layout, maps: &[Map], ours: &[Item<'_>]) -> Contents {
        let mut held = Contents::default();
        if layout.parts.is_none() {
            held.texts.extend(
                maps.iter().filter_map(|&map| Some((map, self.value(&layout.of_map(map))?.into()))),
            );
            return held;
        }
        if let Ok((_, texts)) =
            parts::unpack(|part| Ok(self.value(&layout.of_part(part)).map(Vec::from)))
        {
            return Contents { texts, is_replaced_whole: true, ..held };
        }
        let theirs =
            ours.iter().filter_map(|(slot, own)| self.value(slot).filter(|part| *part != &own[..]));
        for (map, entries) in
            theirs.filter_map(|part| parts::Contents::of(part).ok()).flat_map(|it| it.entries())
        {
            held.counts.entry(map).and_modify(|most| *most = entries.max(*most)).or_insert(entries);
        }
        Contents { is_replaced_whole: true, ..held }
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
pub(super) struct Published {
    /// What the pods get. Of parts that make no whole, only the counts are known.
    pub held: Contents,
    /// The count of the parts that hold its texts.
    pub parts: Option<usize>,
    pub snapshot: Snapshot,
}

impl Published {
    pub fn read(api: &Api<'_>, layout: &Layout, maps: &[Map], warn: Warn<'_>) -> Result<Self> {
        let (mut published, mut fault) = Self::read_once(api, layout, maps)?;
        if fault.is_some() {
            sleep(PATIENCE);
            (published, fault) = Self::read_once(api, layout, maps)?;
        }
        if let Some(fault) = fault {
            let guard =
                if published.held.counts.is_empty() { "nothing" } else { "only counts of entries" };
            warn(&format!(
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
            let (mut found, mut listed) = (Vec::new(), None::<parts::Contents>);
            while found.len() < own.max(listed.as_ref().map_or(1, |listed| listed.parts)) {
                let part = look_up(layout.of_part(found.len()), found.len() < own)?;
                listed = listed.or_else(|| parts::Contents::of(part.as_ref()?).ok());
                found.push(part);
            }
            let has_any = found.iter().any(Option::is_some);
            match parts::unpack(|part| Ok(found.get_mut(part).and_then(Option::take))) {
                Ok((whole, texts)) => {
                    (published.parts, published.held.texts) = (Some(whole.parts), texts)
                }
                Err(error) => {
                    published.held.counts =
                        listed.map(|listed| listed.entries()).unwrap_or_default();
                    fault = has_any.then_some(error);
                }
            }
        }
        if published.held.texts.is_empty() && published.held.counts.is_empty() {
            for &map in maps {
                let text = look_up(layout.of_map(map), layout.parts.is_none())?;
                published.held.texts.extend(text.map(|text| (map, text)));
            }
        }
        published.held.is_replaced_whole = true;
        Ok((Self { snapshot, ..published }, fault))
    }
}
