//! A cluster's Secrets as a destination.

use std::mem;

use anyhow::{Context, Result};
use nsscache_common::Map;
use nsscache_generation::{Contents, Destination, Generation, Recheck};
use nsscache_net::Warn;

use super::api::Api;
use super::published::Published;
use super::publisher::{Publisher, Stored};
use super::{Connection, Layout, ledger};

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
        let mut held = mem::take(&mut published.held);
        if self.keeps_state {
            ledger::read(&api, &self.layout, &mut held, self.warn)?;
        }
        self.last_read = Some((api, published));
        Ok(held)
    }

    fn write(
        &mut self,
        held: &Contents,
        new: &Generation,
        recheck: Recheck<'_>,
        dry_run: bool,
    ) -> Result<()> {
        let (api, published) = self.last_read.take().context("the Secrets have not been read")?;
        let publisher = Publisher { api: &api, layout: &self.layout, recheck, warn: self.warn };
        let kept;
        (self.stored, kept) = publisher.publish(new, held, published, dry_run)?;
        kept.context("the maps are published, but not the ledger")
    }
}
