//! Sending a lock or a deletion to the feed straight from the server's notice.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nsscache_common::Escaped;
use nsscache_generation::Text;
use nsscache_node::install::sync_files::ledger_in;
use nsscache_sync::Revoked;
use nsscache_sync::config::Config;
use nsscache_sync::ledger::user_at;

use crate::flags::FeedTarget;
use crate::report::audit;
use crate::report::output::warning;

/// The guards count deletions over this long, and so do we.
const WINDOW: Duration = Duration::from_secs(300);

pub struct Ahead<'a> {
    target: &'a FeedTarget,
    config: &'a Config,
    known: Mutex<Known>,
}

#[derive(Default)]
struct Known {
    /// When each recent deletion was seen. It is `None` while a guard holds something.
    deletions: Option<Vec<Instant>>,
    /// The last run's, if that has kept it. Reading it takes long in a large directory.
    ledger: Option<Text>,
}

impl<'a> Ahead<'a> {
    pub fn new(target: &'a FeedTarget, config: &'a Config) -> Option<Self> {
        target.is_named().then(|| Self { target, config, known: Mutex::default() })
    }

    pub fn note_run(&self, is_holding: bool, ledger: Option<Text>) {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let deletions = Some(known.deletions.take().unwrap_or_default()).filter(|_| !is_holding);
        *known = Known { deletions, ledger };
    }

    /// The generation follows in any case, so a failure is only a warning.
    pub fn send(&self, revoked: Vec<Revoked>) {
        if let Err(error) = self.try_to_send(revoked) {
            warning(&format!("a revocation waits for the next generation: {error:#}"));
        }
    }

    fn try_to_send(&self, mut revoked: Vec<Revoked>) -> Result<()> {
        let mut known = self.known.lock().unwrap_or_else(PoisonError::into_inner);
        let lately = known.deletions.as_mut().map_or(usize::MAX, |times| {
            times.retain(|it| it.elapsed() < WINDOW);
            times.extend(revoked.iter().filter_map(|it| it.deleted_among.map(|_| Instant::now())));
            times.len()
        });
        revoked.retain(|it| {
            it.deleted_among.is_none_or(|users| self.config.surely_removes(lately, users))
        });
        if revoked.is_empty() {
            return Ok(());
        }
        // An entry that only asks for her name must not shut her out.
        let read = || ledger_in(self.config.ledger_folder()?).map(Text::from);
        let ledger = known.ledger.clone().map_or_else(read, Ok)?;
        let names = Vec::from_iter(revoked.iter().filter_map(|it| user_at(&ledger, &it.origin)));
        let mut feed = self.target.open()?.context("no feed is named")?;
        if let Some(serial) = feed.shut_out(&names)? {
            let names = Vec::from_iter(names.iter().map(|it| Escaped(it).to_string())).join(", ");
            audit::announce(
                "sync",
                format!("feed {}: serial {serial}, shuts out {names}", feed.address),
            );
        }
        Ok(())
    }
}
