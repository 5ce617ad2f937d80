//! The Secrets' side of a run with `--publish`.

use anyhow::Result;
use nsscache_common::Map;
use nsscache_sync::kubernetes::{Connection, Layout, Published, Publisher, State};
use nsscache_sync::maps::{Names, Rendered};

use super::departed;
use crate::output::Warnings;
use crate::publishing;

/// The keys of what a job with an empty folder has nowhere else.
const DEPARTED: &str = "departed";
const CONTESTED: &str = "contested";

pub struct Secrets<'a> {
    publisher: Publisher<'a>,
    pub published: Published,
    state: State,
}

impl<'a> Secrets<'a> {
    pub fn read((connection, layout): &'a (Connection, Layout), maps: &[Map]) -> Result<Self> {
        let publisher = Publisher::new(connection, layout, &Warnings)?;
        let (published, state) = (publisher.read(maps)?, publisher.state()?);
        Ok(Self { publisher, published, state })
    }

    pub fn departed(&self) -> Names {
        departed::parse(self.kept(DEPARTED))
    }

    /// Stands in for passwd where parts make no whole, so that no rival wins an account then.
    pub fn contested(&self) -> &[u8] {
        self.kept(CONTESTED)
    }

    pub fn write(self, rendered: &Rendered, dry_run: bool) -> Result<()> {
        let state = [
            (DEPARTED, departed::join(&rendered.departed)),
            (CONTESTED, rendered.contested.clone()),
        ];
        let news = state.into_iter().filter(|(key, value)| value != self.kept(key));
        let news = news.map(|(key, value)| (key.into(), value)).collect();
        publishing::publish(&self.publisher, &rendered.texts, &news, self.published, dry_run)
    }

    fn kept(&self, key: &str) -> &[u8] {
        self.state.get(key).map_or(&[], Vec::as_slice)
    }
}
