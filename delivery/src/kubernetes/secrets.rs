//! A cluster's Secrets as a destination.

use std::mem;

use anyhow::{Context, Result};
use nsscache_common::Map;
use nsscache_generation::{Destination, Generation, Held};
use nsscache_net::Warn;

use super::api::Api;
use super::published::Published;
use super::publisher::{Publisher, Stored};
use super::{Connection, Layout};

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

    /// Also keeps the sync's state, which a job with an empty folder has nowhere else.
    pub fn with_state(self) -> Self {
        Self { keeps_state: true, ..self }
    }
}

impl Destination for Secrets<'_> {
    fn read(&mut self) -> Result<Held> {
        let api = Api::new(&self.connection, self.warn)?;
        let mut published = Published::read(&api, &self.layout, &self.maps, self.warn)?;
        let mut held = mem::take(&mut published.held);
        if self.keeps_state {
            let secret = api.get_if_allowed(&self.layout.of_state("").secret)?;
            held.state = secret.unwrap_or_default().data;
        }
        self.last_read = Some((api, published));
        Ok(held)
    }

    fn write(&mut self, held: &Held, new: &Generation, dry_run: bool) -> Result<()> {
        let (api, published) = self.last_read.take().context("the Secrets have not been read")?;
        let mut news = new.state.clone();
        news.retain(|key, value| held.state.get(key).map_or(&[][..], Vec::as_slice) != value);
        let publisher = Publisher { api: &api, layout: &self.layout, warn: self.warn };
        self.stored = publisher.publish(&new.texts, &news, held, published, dry_run)?;
        Ok(())
    }
}
