//! What the Secrets hold now.

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Error, Result};
use nsscache_common::Map;
use nsscache_generation::Contents;
use nsscache_generation::parts::{self, Summary};

use super::api::{Api, Secret};
use super::layout::{KeyRef, KeyValue, Layout};

/// How long another publisher gets to finish a generation that we have seen half of.
const RIVAL_WAIT: Duration = Duration::from_secs(2);

/// The Secrets of a layout as they were when read, by name.
#[derive(Default)]
pub struct Snapshot(pub BTreeMap<String, Secret>);

impl Snapshot {
    pub fn take(api: &Api<'_>, maps: &[Map]) -> Result<Self> {
        let key_refs: Vec<_> = match api.layout.parts {
            Some(parts) => (0..parts).map(|part| api.layout.of_part(part)).collect(),
            None => maps.iter().map(|&map| api.layout.of_map(map)).collect(),
        };
        let mut snapshot = Self::default();
        for KeyRef { secret: name, .. } in key_refs {
            snapshot.0.extend(api.get(&name)?.map(|secret| (name, secret)));
        }
        Ok(snapshot)
    }

    pub fn value(&self, key_ref: &KeyRef) -> Option<&[u8]> {
        Some(self.0.get(&key_ref.secret)?.data.get(&key_ref.key)?)
    }

    /// The other keys of the same Secret, with their values.
    pub fn beside(&self, key_ref: &KeyRef) -> impl Iterator<Item = (&String, &Vec<u8>)> {
        let data = self.0.get(&key_ref.secret).into_iter().flat_map(|secret| &secret.data);
        data.filter(|(key, _)| **key != key_ref.key)
    }

    /// Where the parts make no whole, this has the counts from the headers of those not `ours`.
    pub fn contents(&self, layout: &Layout, maps: &[Map], ours: &[KeyValue<'_>]) -> Contents {
        let mut found =
            Contents { is_replaced_whole: layout.parts.is_some(), ..Default::default() };
        let part = |number| Ok(self.value(&layout.of_part(number)).map(Vec::from));
        if layout.parts.is_none() {
            let text = |&map: &Map| Some((map, self.value(&layout.of_map(map))?.to_vec().into()));
            found.texts = maps.iter().filter_map(text).collect();
        } else if let Ok((_, texts)) = parts::unpack(part) {
            found.texts = texts;
        } else {
            let theirs =
                ours.iter().filter_map(|(at, own)| self.value(at).filter(|it| **it != **own));
            for (map, entries) in theirs.flat_map(Summary::of).flat_map(|it| it.entries()) {
                let most = found.counts.entry(map).or_default();
                *most = entries.max(*most);
            }
        }
        found
    }
}

#[derive(Default)]
pub struct Published {
    /// What the pods get. Of parts that make no whole, only the counts are known.
    pub contents: Contents,
    /// The count of the parts that hold its texts.
    pub parts: Option<usize>,
    pub snapshot: Snapshot,
    /// The reason, if there are parts but they make no whole.
    fault: Option<Error>,
}

impl Published {
    pub fn read(api: &Api<'_>, maps: &[Map]) -> Result<Self> {
        let mut published = Self::read_once(api, maps)?;
        if published.fault.is_some() {
            sleep(RIVAL_WAIT);
            published = Self::read_once(api, maps)?;
        }
        if let Self { fault: Some(fault), contents: Contents { counts, .. }, .. } = &published {
            let known = if counts.is_empty() { "nothing" } else { "only counts of entries" };
            (api.warn)(&format!(
                "the parts that we may read make no whole ({fault:#}), so the guard has {known} from them"
            ));
        }
        Ok(published)
    }

    /// After a change of layout the pods' maps are in the other layout's Secrets, so those stand in.
    fn read_once(api: &Api<'_>, maps: &[Map]) -> Result<Self> {
        let mut this = Self { snapshot: Snapshot::take(api, maps)?, ..Self::default() };
        this.contents.is_replaced_whole = true;
        if api.layout.parts.is_some() || this.snapshot.0.is_empty() {
            this.read_parts(api)?;
        }
        if this.contents.texts.is_empty() && this.contents.counts.is_empty() {
            for &map in maps {
                let text =
                    this.look_up(api, &api.layout.of_map(map), api.layout.parts.is_none())?;
                this.contents.texts.extend(text.map(|text| (map, text.into())));
            }
        }
        Ok(this)
    }

    fn read_parts(&mut self, api: &Api<'_>) -> Result<()> {
        let own = api.layout.parts.unwrap_or(0);
        let (mut found, mut summary) = (Vec::new(), None::<Summary>);
        while found.len() < own.max(summary.as_ref().map_or(1, |summary| summary.parts)) {
            let part = self.look_up(api, &api.layout.of_part(found.len()), found.len() < own)?;
            summary = summary.or_else(|| Summary::of(part.as_ref()?).ok());
            found.push(part);
        }
        let has_any = found.iter().any(Option::is_some);
        match parts::unpack(|part| Ok(found.get_mut(part).and_then(Option::take))) {
            Ok((whole, texts)) => (self.parts, self.contents.texts) = (Some(whole.parts), texts),
            Err(error) => {
                self.contents.counts = summary.map(|it| it.entries()).unwrap_or_default();
                self.fault = has_any.then_some(error);
            }
        }
        Ok(())
    }

    /// Our role need not name a Secret that is not in our layout.
    fn look_up(&self, api: &Api<'_>, at: &KeyRef, is_in_layout: bool) -> Result<Option<Vec<u8>>> {
        if is_in_layout {
            return Ok(self.snapshot.value(at).map(Vec::from));
        }
        Ok(api.get_if_allowed(&at.secret)?.and_then(|mut secret| secret.data.remove(&at.key)))
    }
}
