//! One pull: handing the mirrors this node's folder, and noting how it ends.

use std::path::{Path, PathBuf};

use anyhow::Result;
use nsscache_common::shown;
use nsscache_delivery::feed::{Address, Credentials, Pulled, Puller, Trusted};
use nsscache_node::maps::receiving::Receiving;

use crate::audit;
use crate::output::say;

/// Where `pull` puts the maps, unless it is told otherwise.
pub const DEFAULT_FOLDER: &str = "/etc/nsscache";

type Warn<'a> = &'a (dyn Fn(&str) + Sync);

pub struct Pulling<'a> {
    sources: &'a [Address],
    trust: &'a [PathBuf],
    credentials: Credentials,
    folder: &'a Path,
    warn: Warn<'a>,
    node: Receiving<'a>,
    /// Kept while all goes well, for its connections.
    puller: Option<Puller<'a>>,
}

impl<'a> Pulling<'a> {
    pub fn new(
        (sources, trust): (&'a [Address], &'a [PathBuf]),
        credentials: Credentials,
        folder: &'a Path,
        warn: Warn<'a>,
    ) -> Self {
        let node = Receiving::new(folder, warn);
        Self { sources, trust, credentials, folder, warn, node, puller: None }
    }

    pub fn run(&mut self, starts_over: bool) -> Result<Pulled> {
        let _lock = self.node.lock()?;
        self.pull(starts_over).inspect_err(|error| {
            // The error itself is what this run reports.
            let _ = self.node.record_failure(error);
        })
    }

    /// The keys are read each time, so that a rotation needs no restart.
    fn pull(&mut self, starts_over: bool) -> Result<Pulled> {
        let trusted = Trusted::read(self.trust)?;
        let new = || Puller::new(self.sources, &self.credentials, self.warn);
        let mut puller = self.puller.take().map_or_else(new, Ok)?;
        let pulled = puller.pull(&trusted, &mut self.node, starts_over)?;
        self.puller = Some(puller);
        if !pulled.changed.is_empty() {
            let maps: Vec<_> = pulled.changed.iter().map(|map| map.name()).collect();
            let news = format!(
                "{}: serial {} installed, from {} bytes: {}",
                shown(self.folder),
                pulled.serial,
                pulled.fetched_bytes,
                maps.join(", ")
            );
            say!("{news}");
            audit::record("pull", &[news], &Ok(()));
        }
        self.node.finish(&pulled.maps, pulled.read_at).map(|()| pulled)
    }
}
