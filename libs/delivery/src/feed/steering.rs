//! What is published without new maps from the directory: renewals, revocations, denials and
//! rollbacks.

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::Map;
use nsscache_common::access::names::is_alike;
use nsscache_common::clock::{is_later, now};
use nsscache_generation::feed::Manifest;
use nsscache_generation::{Destination, Generation, Texts, Update, named_lines};

use super::publisher::{Feed, MAX_ATTEMPTS};
use super::steered::{Origin, Rollback};

impl Feed<'_> {
    /// Moves the manifest's time on, and says whether it could: the feed must still have the texts
    /// that we last wrote.
    pub fn renew(&mut self, read_at: u64, renews_every: Option<u64>) -> Result<bool> {
        let renew = |feed: &mut Self| {
            let Some(head) = feed.read_head()?.filter(|it| it.is_intact) else { return Ok(false) };
            let mut next = head.manifest.clone();
            let is_ours = |(ours, _): &(Manifest, _)| {
                ours.maps == next.maps && ours.rolled_back_to == next.rolled_back_to
            };
            if !feed.last_written.as_ref().is_some_and(is_ours)
                || next.revocations.is_generation_due()
            {
                return Ok(false);
            }
            if !is_later(next.read_at, read_at) && next.read_at != read_at {
                (next.read_at, next.renews_every) = (read_at, renews_every);
                // If this fails because a rival has just renewed it, that does as well.
                feed.swap(Some(&head), &next)?;
            }
            if feed.memory.as_ref().is_some_and(|it| it.manifest.serial < next.serial) {
                feed.remember(&next, true, None);
            }
            // What has gone ahead, and is not in maps that are later, was taken back or is held.
            let settle = |it: &mut Manifest| it.revocations.settle(&Texts::new(), read_at);
            settle(&mut next);
            if next.revocations != head.manifest.revocations {
                feed.amend(&|it| {
                    settle(it);
                    Ok(())
                })?;
            }
            Ok(true)
        };
        self.with_room(renew).with_context(|| self.address.to_string())
    }

    /// Publishes the manifest as `edit` leaves it, with the same maps. Gives the serial if that is news.
    fn amend(&mut self, edit: &dyn Fn(&mut Manifest) -> Result<()>) -> Result<Option<u64>> {
        let amend = |feed: &mut Self| {
            for _ in 0..MAX_ATTEMPTS {
                let head = feed.read_head()?.filter(|it| it.is_intact).context(
                    "there is no sound feed with our signature here; a sync or `publish` makes one",
                )?;
                let mut next = head.manifest.clone();
                edit(&mut next)?;
                if next == head.manifest {
                    return Ok(None);
                }
                next.serial += 1;
                next.delta = Some(feed.put_delta(&head.manifest, &Texts::new(), &Texts::new())?);
                if feed.swap(Some(&head), &next)? {
                    feed.remember(&next, false, None);
                    return Ok(Some(next.serial));
                }
            }
            bail!("a rival publisher has come first {MAX_ATTEMPTS} times in a row")
        };
        self.with_room(amend).with_context(|| self.address.to_string())
    }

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
        self.republish(None, &Origin::Feed)?;
        let passwd = self.last_written.as_ref().and_then(|it| it.1.get(&Map::Passwd));
        Ok(passwd.is_some_and(|text| named_lines(Map::Passwd, text).any(|it| is_alike(it.0, name))))
    }

    /// `then` has the accounts of `serial`, and `present` all maps as the directory has them.
    pub fn roll_back(&mut self, serial: u64, then: Texts, present: Generation) -> Result<()> {
        let origin = Origin::Rollback(Rollback { serial, then, forgives: self.force });
        self.force = true;
        self.republish(Some(present), &origin)
    }

    fn republish(&mut self, present: Option<Generation>, origin: &Origin) -> Result<()> {
        let current = self.read()?;
        let Some(head) = self.head.as_ref().filter(|it| it.is_intact) else {
            bail!("{}: there is no sound feed with our signature here", self.address)
        };
        let Manifest { serial, read_at, changed_at, renews_every, .. } = head.manifest;
        let asked = origin.rollback().map(|it| it.serial);
        ensure!(asked <= Some(serial), "{}: it has come only to serial {serial}", self.address);
        let is_older =
            |it: &Generation| is_later(read_at, it.read_at) || changed_at > Some(it.changed_at);
        ensure!(
            !present.as_ref().is_some_and(is_older),
            "{}: it has later news than this machine's maps; sync first",
            self.address
        );
        let own = || head.pinned.as_ref().unwrap_or(&current.texts).clone();
        let texts = present.map_or_else(own, |it| it.texts);
        let changed_at = changed_at.unwrap_or_default();
        let new = &Generation { texts, ledger: None, read_at, changed_at, renews_every };
        let recheck = &|_: &_| bail!("a sync has published meanwhile; run this again");
        self.publish(Update { current: &current, new, recheck, dry_run: false }, origin)
            .with_context(|| self.address.to_string())
    }
}
