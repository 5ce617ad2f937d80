//! The Secrets' side of a run with `--publish`.

use anyhow::Result;
use nsscache_common::Map;
use nsscache_sync::kubernetes::{Connection, Layout, Published, Publisher};
use nsscache_sync::maps::{Names, Rendered};

use super::departed;
use crate::output::Warnings;
use crate::publishing;

pub struct Secrets<'a> {
    publisher: Publisher<'a>,
    pub published: Published,
    pub departed: Names,
}

impl<'a> Secrets<'a> {
    pub fn read((connection, layout): &'a (Connection, Layout), maps: &[Map]) -> Result<Self> {
        let publisher = Publisher::new(connection, layout, &Warnings)?;
        let (published, departed) = (publisher.read(maps)?, publisher.departed()?);
        Ok(Self { publisher, published, departed: departed::parse(&departed) })
    }

    pub fn write(self, rendered: &Rendered, dry_run: bool) -> Result<()> {
        // Before the maps, or a crash could lose the names for good.
        if !dry_run && rendered.departed != self.departed {
            self.publisher.keep_departed(&departed::join(&rendered.departed));
        }
        publishing::publish(&self.publisher, &rendered.texts, self.published, dry_run)
    }
}
