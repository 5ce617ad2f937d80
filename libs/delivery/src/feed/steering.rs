//! What is published without a reading of the directory: revocations, denials and rollbacks.

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::Map;
use nsscache_common::access::names::is_alike;
use nsscache_common::clock::{is_later, now};
use nsscache_generation::feed::Manifest;
use nsscache_generation::{Destination, Generation, Texts, Update, named_lines};

use super::publisher::{Feed, Rollback};

impl Feed<'_> {
    /// Each of these three gives the new serial, unless the feed said so already.
    pub fn shut_out(&mut self, names: &[Vec<u8>]) -> Result<Option<u64>> {
        self.amend(&|next| {
            next.revocations.shut_out(names, now());
            Ok(())
        })
    }

    pub fn set_denied(&mut self, name: &[u8], is_denied: bool) -> Result<Option<u64>> {
        self.amend(&|next| next.revocations.set_denied(name, is_denied))
    }

    pub fn resume(&mut self) -> Result<Option<u64>> {
        self.amend(&|next| {
            next.rolled_back_to = None;
            Ok(())
        })
    }

    /// Publishes the feed's own maps again, less the keys of those who are denied. Says whether
    /// they have a user with this name.
    pub fn withhold_keys(&mut self, name: &[u8]) -> Result<bool> {
        // Whatever hashes it has are meant.
        self.with_hashes = true;
        self.republish(None)?;
        let passwd = self.last_written.as_ref().and_then(|it| it.1.get(&Map::Passwd));
        Ok(passwd.is_some_and(|text| named_lines(Map::Passwd, text).any(|it| is_alike(it.0, name))))
    }

    /// `then` has the accounts of `serial`, and `present` all maps as the directory has them.
    pub fn roll_back(&mut self, serial: u64, then: Texts, present: Generation) -> Result<()> {
        self.rollback = Some(Rollback { serial, then, forgives: self.force });
        self.force = true;
        self.republish(Some(present))
    }

    fn republish(&mut self, present: Option<Generation>) -> Result<()> {
        let current = self.read()?;
        let Some(Manifest { serial, read_at, changed_at, renews_every, .. }) =
            self.intact_manifest()
        else {
            bail!("{}: there is no sound feed with our signature here", self.address)
        };
        let asked = self.rollback.as_ref().map(|it| it.serial);
        ensure!(asked <= Some(serial), "{}: it has come only to serial {serial}", self.address);
        let is_older =
            |it: &Generation| is_later(read_at, it.read_at) || changed_at > Some(it.changed_at);
        ensure!(
            !present.as_ref().is_some_and(is_older),
            "{}: it has later news than this machine's maps; sync first",
            self.address
        );
        let texts = present.map(|it| it.texts);
        self.is_from_itself = texts.is_none();
        let texts = texts.or_else(|| self.pinned.clone()).unwrap_or_else(|| current.texts.clone());
        let changed_at = changed_at.unwrap_or_default();
        let new = &Generation { texts, ledger: None, read_at, changed_at, renews_every };
        let recheck = &|_: &_| bail!("a sync has published meanwhile; run this again");
        self.publish(Update { current: &current, new, recheck, dry_run: false })
            .with_context(|| self.address.to_string())
    }
}
