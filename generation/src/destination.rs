//! A place that holds a generation: this machine's files, or a cluster's Secrets.

use std::collections::BTreeMap;

use anyhow::Result;
use nsscache_common::Map;

use crate::{Change, Generation, Loss, State, Texts, count_entries};

pub trait Destination {
    /// What it holds now.
    fn read(&mut self) -> Result<Held>;

    /// Takes `new` in the place of what [`Self::read`] gave. A dry run only tries whether it could.
    fn write(&mut self, held: &Held, new: &Generation, dry_run: bool) -> Result<()>;

    /// Work that can wait until every destination has the texts, and their memory is free.
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

#[derive(Default)]
pub struct Held {
    pub texts: Texts,
    /// The entries of maps whose texts cannot be had.
    pub counts: BTreeMap<Map, usize>,
    pub state: State,
    /// Whether a map that the next generation lacks goes. Otherwise it stays as it is.
    pub is_replaced_whole: bool,
}

impl Held {
    pub fn text(&self, map: Map) -> Option<&[u8]> {
        self.texts.get(&map).map(Vec::as_slice)
    }

    /// What `map` would lose here, if it changes.
    pub fn loss(&self, map: Map, new: &Texts) -> Option<Loss> {
        let (old, new) = (self.text(map), new.get(&map).map(Vec::as_slice));
        if new.is_none() && !self.is_replaced_whole {
            return None;
        }
        let [old_text, new_text] = [old, new].map(Option::unwrap_or_default);
        match self.counts.get(&map) {
            Some(&before) => {
                let after = count_entries(map, new_text);
                let removed = before.saturating_sub(after);
                (removed > 0).then_some(Loss { map, before, after, removed })
            }
            None => (old != new).then(|| Change::between(map, old_text, new_text).loss()),
        }
    }
}
