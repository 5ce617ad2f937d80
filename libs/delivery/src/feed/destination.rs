//! A feed as a destination.
//!
//! Files are only added, and the manifest is replaced last, on condition that no rival has replaced
//! it meanwhile. So wherever a publisher stops, the feed is that of one whole generation.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::clock::is_later;
use nsscache_common::is_world_readable;
use nsscache_generation::feed::{Kind, Listed, Manifest, Pack, without_hashes};
use nsscache_generation::{Contents, Destination, Generation, Texts, Update, is_full, taken_off};

use super::address::Address;
use super::download::{Damaged, Download};
use super::folder::Folder;
use super::publisher::{Feed, Head, MAX_ATTEMPTS, Published};
use super::steered::{Origin, Steered};
use super::store::FILES;
use super::{pruning, rivals};

/// Revocations that go ahead of a generation are no rivals of its, and can be many.
const MAX_AMENDMENTS: usize = 64;

impl Feed<'_> {
    fn read_contents(&mut self) -> Result<Contents> {
        let lacks_hashes = !self.with_hashes;
        let mut current = Contents { is_replaced_whole: true, lacks_hashes, ..Contents::default() };
        self.head = None;
        let Some(mut head) = self.read_head()? else { return Ok(current) };
        current.read_at = head.is_ours.then_some(head.manifest.read_at);
        current.is_as_left = head.is_ours && self.has_published(&head.manifest.maps);
        match self.read_texts(&head) {
            Err(fault) if fault.is::<Damaged>() => {
                (self.warn)(&format!("{}: {fault:#}; it gets a new snapshot", self.address));
                let maps = head.manifest.known_maps().into_iter();
                current.counts = maps.map(|(map, listed)| (map, listed.entries)).collect();
                head.is_intact = false;
            }
            texts => current.texts = texts?,
        }
        self.head = Some(head);
        Ok(current)
    }

    /// Whether these were the last maps that we published.
    fn has_published(&self, maps: &[Listed]) -> bool {
        self.memory.as_ref().is_some_and(|it| it.manifest.maps == maps)
    }

    /// A fault that a new snapshot mends is marked as [`Damaged`].
    fn read_texts(&mut self, Head { manifest, is_ours, is_lost, .. }: &Head) -> Result<Texts> {
        ensure!(!is_lost, Damaged("its manifest is missing, or older than our last".into()));
        // We cannot tell an earlier key of ours from an intruder's.
        ensure!(*is_ours, Damaged("it is signed with another key".into()));
        let is_complete = pruning::is_complete(manifest, &self.store.list().context(FILES)?);
        ensure!(is_complete, Damaged("some of its files are missing".into()));
        if let Some((_, texts)) = self.last_written.take().filter(|it| it.0.maps == manifest.maps) {
            return Ok(texts);
        }
        let mut download = Download::new(manifest, &mut *self.store);
        download.policy()?;
        // The deltas from before the snapshot are checked too, since a node that is behind needs them.
        download.fetch_deltas_after(manifest.oldest)?;
        download.by_snapshot(manifest.known_maps().into_keys())
    }

    pub(super) fn publish(
        &mut self,
        Update { current, new, recheck, .. }: Update<'_>,
        origin: &Origin,
    ) -> Result<()> {
        let pinned = self.head.as_mut().and_then(|it| it.pinned.take());
        let mut of_rival = pinned.map(|texts| Contents { texts, ..Contents::default() });
        let (mut rivals, mut was_full) = (0, false);
        for _ in 0..MAX_AMENDMENTS {
            let (head, old) = (self.head.take(), of_rival.as_ref().unwrap_or(current));
            let steered = self.steer(head.as_ref(), &old.texts, new, origin);
            match self.try_to_publish(head.as_ref(), (old, &steered), new) {
                Ok(Some(next)) => {
                    if let Err(error) = self.renew_snapshot(&next, &steered.texts).and(self.prune())
                    {
                        (self.warn)(&format!(
                            "{}: published, but not tidied: {error:#}",
                            self.address
                        ));
                    }
                    self.last_written = Some((next, steered.texts));
                    return Ok(());
                }
                Ok(None) => {
                    let is_amended = |now: &Head| {
                        let has_same_maps =
                            |it: &Head| it.is_intact && it.manifest.maps == now.manifest.maps;
                        now.is_intact
                            && head.as_ref().is_some_and(|it| {
                                has_same_maps(it)
                                    && it.manifest.revocations != now.manifest.revocations
                            })
                    };
                    self.head = self.read_head()?.filter(is_amended);
                    if self.head.is_some() {
                        continue;
                    }
                }
                Err(error) if is_full(&error) && !std::mem::replace(&mut was_full, true) => {
                    self.make_room().context(error)?;
                }
                Err(error) => return Err(error),
            }
            rivals += 1;
            if rivals == MAX_ATTEMPTS {
                break;
            }
            let found = of_rival.insert(self.read_contents()?);
            let is_rolled_back = self.head.as_ref().is_some_and(Head::is_rolled_back);
            recheck(if is_rolled_back { current } else { found })?;
        }
        bail!("a rival publisher has come first {MAX_ATTEMPTS} times in a row")
    }

    /// Gives the feed's manifest, unless a rival has come first.
    fn try_to_publish(
        &mut self,
        head: Option<&Head>,
        (old, steered): (&Contents, &Steered),
        new: &Generation,
    ) -> Result<Option<Manifest>> {
        let (next, bytes) = match head {
            None => self.start_feed(&steered.texts, new)?,
            Some(head) => self.continue_feed(head, (&old.texts, steered), new)?,
        };
        let is_there = head.is_some_and(|it| it.is_intact && it.manifest == next);
        if !is_there && !self.swap(head, &next)? {
            return Ok(None);
        }
        let taken_off = taken_off(&old.texts, &steered.texts);
        self.published = Some(Published { serial: next.serial, bytes, taken_off });
        self.remember(&next, true, Some(steered.forgiven.clone()));
        Ok(Some(next))
    }

    /// Writes the files of a new feed, and gives its manifest and the size of its snapshot.
    fn start_feed(&mut self, texts: &Texts, new: &Generation) -> Result<(Manifest, Option<u64>)> {
        let snapshot = self.put(Pack::snapshot(1, 0, texts)?, Kind::Snapshot)?;
        let (feed, bytes) = (format!("{:032x}", fastrand::u128(..)), snapshot.bytes);
        let mut first =
            Manifest::first(feed, new.read_at, Listed::all(texts, |_| None), snapshot, None);
        set_times(&mut first, new);
        self.add_policy(None, &mut first, 1).map(|()| (first, Some(bytes)))
    }

    /// Gives the manifest that follows `head`. If that needs a snapshot or a delta, it writes the
    /// file and gives its size.
    fn continue_feed(
        &mut self,
        head: &Head,
        (old, steered): (&Texts, &Steered),
        times: &Generation,
    ) -> Result<(Manifest, Option<u64>)> {
        let (last, mut next, new) = (&head.manifest, head.manifest.clone(), &steered.texts);
        (next.revocations, next.rolled_back_to) =
            (steered.revocations.clone(), steered.rolled_back_to);
        let known = |map| last.known_maps().get(&map).copied().zip(old.get(&map));
        next.maps = Listed::all(new, known);
        set_times(&mut next, times);
        if next.maps != last.maps && !self.force {
            let has_news = !self.has_published(&next.maps) || last.revocations.is_generation_due();
            rivals::check_maps([last, &next], [old, new], has_news)?;
        } else if !self.force {
            next.changed_at = next.changed_at.max(last.changed_at);
            if is_later(last.read_at, next.read_at) {
                (next.read_at, next.renews_every) = (last.read_at, last.renews_every);
            }
        }
        self.add_policy(Some(head), &mut next, last.serial + 1)?;
        let is_changed = next.differs_from(last);
        next.serial += u64::from(is_changed);
        // A delta would leave the hashes in the snapshot, for every new node to fetch.
        let bytes = if !head.is_intact || (!self.with_hashes && has_hashes(old)) {
            let snapshot = Pack::snapshot(next.serial, last.total(), new)?;
            next.snapshot = self.put(snapshot, Kind::Snapshot)?;
            (next.delta, next.oldest) = (None, next.serial);
            Some(next.snapshot.bytes)
        } else if is_changed {
            Some(next.delta.insert(self.put_delta(last, old, new)?).bytes)
        } else {
            None
        };
        Ok((next, bytes))
    }

    /// A snapshot takes seconds, so one that is due comes after the delta has gone out.
    fn renew_snapshot(&mut self, ours: &Manifest, texts: &Texts) -> Result<()> {
        if !ours.is_snapshot_due() {
            return Ok(());
        }
        let mut next = ours.clone();
        next.snapshot =
            self.put(Pack::snapshot(ours.serial, ours.total(), texts)?, Kind::Snapshot)?;
        // A node that is a little behind still finds its deltas.
        next.oldest = ours.snapshot.serial;
        let head = self.read_head()?.filter(|head| head.manifest == *ours);
        head.map_or(Ok(()), |head| self.swap(Some(&head), &next).map(drop))
    }

    fn prune(&mut self) -> Result<()> {
        self.read_head()?
            .map_or(Ok(()), |head| pruning::prune(&mut *self.store, &head.manifest, false))
    }
}

fn has_hashes(texts: &Texts) -> bool {
    texts.iter().any(|(&map, text)| matches!(without_hashes(map, text), Cow::Owned(_)))
}

fn set_times(manifest: &mut Manifest, new: &Generation) {
    (manifest.read_at, manifest.renews_every) = (new.read_at, new.renews_every);
    manifest.changed_at = Some(new.changed_at).filter(|&time| time > 0);
}

impl Destination for Feed<'_> {
    fn read(&mut self) -> Result<Contents> {
        self.published = None;
        let mut contents = self.read_contents().with_context(|| self.address.to_string())?;
        // It differs from the directory on purpose, so it is nothing for a guard or a ledger to go by.
        if let Some(head) = self.head.as_mut().filter(|it| it.is_rolled_back()) {
            head.pinned = Some(std::mem::take(&mut contents.texts));
        }
        Ok(contents)
    }

    fn write(&mut self, update: Update<'_>) -> Result<()> {
        if update.dry_run {
            return Ok(());
        }
        // A feed that is served already stays as the site has set it, since its web server relies on that.
        if let Address::Folder(folder) = &self.address
            && self.with_hashes
            && !folder.join(FILES).exists()
        {
            Folder(folder.clone()).close(self.warn).with_context(|| self.address.to_string())?;
        }
        self.publish(update, &Origin::Directory).with_context(|| self.address.to_string())?;
        if let Address::Folder(folder) = &self.address
            && self.with_hashes
            && is_world_readable(&folder.join(FILES))
            && has_hashes(&update.new.texts)
        {
            (self.warn)(&format!(
                "{0} has password hashes, and every user can read it; give {0}/{FILES} to the web server's group, and chmod it o-rx",
                self.address
            ));
        }
        Ok(())
    }
}
