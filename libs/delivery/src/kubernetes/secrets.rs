//! A cluster's Secrets as a destination.

use std::mem;

use anyhow::{Context, Result};
use nsscache_common::Map;
use nsscache_generation::{Contents, Destination, Generation, Recheck};
use nsscache_net::Warn;

use super::api::{Api, Connection};
use super::checks::{check_sizes, warn_of_leftovers, warn_of_old_indexes};
use super::layout::{KeyValue, Layout};
use super::ledger;
use super::published::Published;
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
    keeps_state: bool,
    warn: Warn<'a>,
    /// What the last reading leaves for the writing.
    last_read: Option<(Api<'a>, Published)>,
    /// What the last writing did.
    pub stored: Vec<Stored>,
}

impl<'a> Secrets<'a> {
    /// Nothing is asked of the cluster yet.
    pub fn new(connection: Connection, layout: Layout, maps: Vec<Map>, warn: Warn<'a>) -> Self {
        let (last_read, stored) = (None, Vec::new());
        Self { connection, layout, maps, keeps_state: false, warn, last_read, stored }
    }

    /// Also keeps the sync's ledger, which a job with an empty folder has nowhere else.
    pub fn with_state(self) -> Self {
        Self { keeps_state: true, ..self }
    }
}

impl Destination for Secrets<'_> {
    fn read(&mut self) -> Result<Contents> {
        let api = Api::new(&self.connection, self.warn)?;
        let mut published = Published::read(&api, &self.layout, &self.maps, self.warn)?;
        let mut current = mem::take(&mut published.contents);
        if self.keeps_state {
            ledger::read(&api, &self.layout, &mut current, self.warn)?;
        }
        self.last_read = Some((api, published));
        Ok(current)
    }

    fn write(
        &mut self,
        current: &Contents,
        new: &Generation,
        recheck: Recheck<'_>,
        dry_run: bool,
    ) -> Result<()> {
        let (api, published) = self.last_read.take().context("the Secrets have not been read")?;
        let (layout, texts, warn) = (&self.layout, &new.texts, self.warn);
        let publisher = Publisher { api: &api, layout, texts };
        let (values, snapshot) = (publisher.values(current, &published)?, published.snapshot);
        check_sizes(layout, (&values, texts), &snapshot, warn)?;
        values.iter().for_each(|(at, _)| warn_of_old_indexes(at, &snapshot, warn));
        let (due, ledger) = (publisher.due(&values, &snapshot), current.due_ledger(new));
        // A missing right or an immutable Secret has to show before the first one changes.
        if dry_run || due.len() + usize::from(ledger.is_some()) > 1 {
            publisher.try_out(&due).context("no Secret was changed")?;
        }
        // The ledger goes first, or a crash could lose it. Its failure must not hold up a revocation.
        let ledger = ledger.filter(|_| !dry_run);
        let saved = ledger.map_or(Ok(()), |it| ledger::write(&api, layout, it, current, warn));
        let changed = match dry_run {
            true => due.into_iter().map(|(at, _)| at.secret).collect(),
            false => publisher.write_until_ours(&values, snapshot, recheck)?,
        };
        warn_of_leftovers(&api, layout, texts, warn);
        let stored = |(at, value): KeyValue<'_>| Stored {
            is_changed: changed.contains(&at.secret),
            bytes: value.len(),
            secret: at.secret,
        };
        self.stored = values.into_iter().map(stored).collect();
        saved.context("the maps are published, but not the ledger")
    }
}
