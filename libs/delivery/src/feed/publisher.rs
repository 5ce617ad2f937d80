//! A feed as a destination.
//!
//! Files are only added, and the manifest is replaced last, on condition that no rival has replaced
//! it meanwhile. So wherever a publisher stops, the feed is that of one whole generation.

use std::borrow::Cow;
use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::clock::is_later;
use nsscache_common::is_world_readable;
use nsscache_generation::feed::{
    Kind, Link, Listed, Manifest, Pack, Revocations, sha256, without_hashes,
};
use nsscache_generation::history::limit;
use nsscache_generation::{
    Contents, Destination, Generation, PublisherDisk, Texts, Update, is_full, taken_off,
};
use nsscache_net::Warn;

use super::address::Address;
use super::download::{Damaged, Download, get_manifest};
use super::folder::Folder;
use super::keys::{Signed, SigningKey};
use super::memory::{Memory, OwnPolicy};
use super::pruning;
use super::rivals;
use super::store::{FILES, Fetched, IDLE_TIMEOUT, MANIFEST, Store, Validator};

pub(super) const MAX_ATTEMPTS: usize = 8;

/// Revocations that go ahead of a generation are no rivals of its, and can be many.
const MAX_AMENDMENTS: usize = 64;

pub struct Feed<'a> {
    pub address: Address,
    key: SigningKey,
    pub(super) store: Box<dyn Store + 'a>,
    warn: Warn<'a>,
    pub with_hashes: bool,
    /// Whether to publish even over a later reading of the directory.
    pub force: bool,
    /// With none, the feed keeps the policy that it has.
    pub(super) policy: Option<OwnPolicy>,
    pub disk: Option<Box<dyn PublisherDisk + 'a>>,
    /// What the disk had when the manifest was last read.
    pub(super) memory: Option<Memory>,
    /// The manifest that the last reading found, which the next writing is to replace.
    head: Option<Head>,
    /// Keeping this spares a publisher that runs on from unpacking the feed each time.
    pub(super) last_written: Option<(Manifest, Texts)>,
    /// The texts of a feed that is rolled back, as the last reading found them.
    pub(super) pinned: Option<Texts>,
    /// The rollback that the next writing starts.
    pub(super) rollback: Option<Rollback>,
    /// Whether the next writing has the feed's own texts, which a rollback has limited already.
    pub(super) is_from_itself: bool,
    pub published: Option<Published>,
}

pub(super) struct Rollback {
    pub serial: u64,
    pub then: Texts,
    /// Whether it gives back what was revoked since.
    pub forgives: bool,
}

/// A generation as the feed is to have it.
struct Steered {
    texts: Texts,
    revocations: Revocations,
    rolled_back_to: Option<u64>,
    forgiven: BTreeSet<String>,
}

pub struct Published {
    pub serial: u64,
    /// The size of the delta, or else the snapshot. It is `None` if the feed had these texts already.
    pub bytes: Option<u64>,
    /// The users whom it has lost.
    pub taken_off: Vec<Vec<u8>>,
}

/// The manifest that a feed has now.
pub(super) struct Head {
    pub manifest: Manifest,
    validator: Option<Validator>,
    /// Whether our key has signed it.
    pub is_ours: bool,
    /// Whether it is ours, and its files give its texts.
    pub is_intact: bool,
    /// Whether it is only remembered, since the folder is lost or older.
    is_lost: bool,
}

impl<'a> Feed<'a> {
    /// Nothing is read yet.
    pub fn new(address: Address, key: SigningKey, warn: Warn<'a>) -> Result<Self> {
        let store = address.store(warn).with_context(|| address.to_string())?;
        Ok(Self {
            address,
            key,
            store,
            warn,
            with_hashes: false,
            force: false,
            policy: None,
            disk: None,
            memory: None,
            head: None,
            last_written: None,
            pinned: None,
            rollback: None,
            is_from_itself: false,
            published: None,
        })
    }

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
    pub(super) fn amend(
        &mut self,
        edit: &dyn Fn(&mut Manifest) -> Result<()>,
    ) -> Result<Option<u64>> {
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

    /// The manifest that the last reading found, if its files give its texts.
    pub(super) fn intact_manifest(&self) -> Option<Manifest> {
        self.head.as_ref().filter(|it| it.is_intact).map(|it| it.manifest.clone())
    }

    /// The serial under which a change that could not be published will go out, at the earliest.
    pub fn next_serial(&self) -> Option<u64> {
        self.memory.as_ref().map(|it| it.manifest.serial + 1)
    }

    /// On a full disk it gives up all that the feed can do without, and calls `write` again.
    pub(super) fn with_room<T>(
        &mut self,
        mut write: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        match write(self) {
            Err(error) if is_full(&error) => {
                self.make_room().context(error)?;
                write(self)
            }
            written => written,
        }
    }

    /// A node that is behind the snapshot then takes that in place of deltas.
    fn make_room(&mut self) -> Result<()> {
        (self.warn)(&format!("{}: the disk is full, so its old files go at once", self.address));
        if let (Some(disk), Address::Folder(folder)) = (&self.disk, &self.address) {
            disk.make_room(folder);
        }
        let Some(head) = self.read_head()?.filter(|it| it.is_intact) else { return Ok(()) };
        pruning::prune(&mut *self.store, &head.manifest, true)?;
        let mut next = head.manifest.clone();
        next.oldest = next.snapshot.serial;
        if next != head.manifest && self.swap(Some(&head), &next)? {
            pruning::prune(&mut *self.store, &next, true)?;
        }
        Ok(())
    }

    pub(super) fn read_head(&mut self) -> Result<Option<Head>> {
        // This comes first, or another run of ours could make the manifest seem old by writing a later.
        self.memory = self.disk.as_deref().and_then(Memory::recall);
        let found = self.read_manifest()?;
        let lost = self
            .memory
            .as_ref()
            .and_then(|it| it.in_place_of(found.as_ref().map(|it| &it.manifest)));
        let Some(mut manifest) = lost else { return Ok(found) };
        // A `deny` may have gone to the restored folder, and not to our memory.
        found
            .iter()
            .filter(|it| it.is_ours)
            .for_each(|it| manifest.revocations.keep_denials_of(&it.manifest.revocations));
        let validator = found.and_then(|it| it.validator);
        Ok(Some(Head { manifest, validator, is_ours: true, is_intact: false, is_lost: true }))
    }

    fn read_manifest(&mut self) -> Result<Option<Head>> {
        let fetched = get_manifest(&mut *self.store, None, IDLE_TIMEOUT, &[]).context(MANIFEST)?;
        let Fetched::File(file, validator) = fetched else { return Ok(None) };
        let head = Signed::split(&file).and_then(|signed| {
            let (manifest, is_ours) = (signed.verify()?, self.key.has_signed(&signed));
            Ok(Head { manifest, validator, is_ours, is_intact: is_ours, is_lost: false })
        });
        head.map(Some)
            .context("the manifest cannot be used; delete it, and the feed goes on with a new one")
    }

    /// `has_our_maps` says whether the maps of `manifest` are what we would publish.
    pub(super) fn remember(
        &mut self,
        manifest: &Manifest,
        has_our_maps: bool,
        forgiven: Option<BTreeSet<String>>,
    ) {
        let Some(mut kept) = self.disk.as_ref().map(|_| manifest.clone()) else { return };
        let policy = self.bundle_of(manifest).and_then(|it| String::from_utf8(it).ok());
        let own = self.policy.as_ref().map(|it| (sha256(&it.bundle), it.edited_at));
        let own = own.filter(|(digest, _)| manifest.policy_digest() == Some(digest));
        let last = self.memory.as_ref();
        if !has_our_maps {
            kept.maps = last.map(|it| it.manifest.maps.clone()).unwrap_or_default();
        }
        let mut memory = Memory::new(kept, policy, own.or_else(|| last?.own_policy.clone()));
        memory.forgiven = forgiven.or_else(|| Some(last?.forgiven.clone())).unwrap_or_default();
        if let Some(Err(error)) = self.disk.as_deref().map(|disk| memory.save(disk)) {
            (self.warn)(&format!(
                "if the feed's folder is lost, each node will have to start over: {error:#}"
            ));
        }
        self.memory = Some(memory);
    }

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
    ) -> Result<()> {
        let mut of_rival =
            self.pinned.take().map(|texts| Contents { texts, ..Contents::default() });
        let (mut rivals, mut was_full) = (0, false);
        for _ in 0..MAX_AMENDMENTS {
            let (head, old) = (self.head.take(), of_rival.as_ref().unwrap_or(current));
            let steered = self.steer(head.as_ref(), &old.texts, new);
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
            recheck(if self.is_rolled_back() { current } else { found })?;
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

    fn is_rolled_back(&self) -> bool {
        self.head.as_ref().is_some_and(|it| it.is_intact && it.manifest.rolled_back_to.is_some())
    }

    /// Applies what an operator has told the feed: a rollback, and the denials.
    fn steer(&self, head: Option<&Head>, old: &Texts, new: &Generation) -> Steered {
        let masked = |(&map, text): (_, &Vec<u8>)| (map, without_hashes(map, text).into());
        let mut texts = if self.with_hashes {
            new.texts.clone()
        } else {
            new.texts.iter().map(masked).collect()
        };
        let held = head.and_then(|it| Some((it.manifest.rolled_back_to?, it.is_intact)));
        let started = self.rollback.as_ref().map(|it| (it.serial, &it.then));
        let pinned = started.or(held.filter(|it| it.1).map(|it| (it.0, old)));
        if held.is_some() && pinned.is_none() {
            (self.warn)(&format!("{}: its rollback ends, since its maps are lost", self.address));
        }
        let mut forgiven = BTreeSet::new();
        if self.is_from_itself {
            forgiven.extend(self.memory.iter().flat_map(|it| it.forgiven.clone()));
        } else if let Some((_, then)) = pinned {
            texts = limit(then, &texts, &mut |grant| {
                let digest = sha256(&grant.join(&b'\n'))[..20].to_owned();
                let was = || self.memory.as_ref().is_some_and(|it| it.forgiven.contains(&digest));
                let is_forgiven = self.rollback.as_ref().map_or_else(was, |it| it.forgives);
                forgiven.extend(is_forgiven.then_some(digest));
                is_forgiven
            });
        }
        let mut revocations = head.map(|it| it.manifest.revocations.clone()).unwrap_or_default();
        revocations.settle(&texts, new.read_at);
        revocations.withhold_keys(&mut texts, !self.is_from_itself);
        Steered { texts, revocations, rolled_back_to: pinned.map(|it| it.0), forgiven }
    }

    /// Writes the files of a new feed, and gives its manifest and the size of its snapshot.
    fn start_feed(&mut self, texts: &Texts, new: &Generation) -> Result<(Manifest, Option<u64>)> {
        let snapshot = self.put(Pack::snapshot(1, 0, texts)?, Kind::Snapshot)?;
        let (feed, bytes) = (format!("{:032x}", fastrand::u128(..)), snapshot.bytes);
        let mut first = Manifest::first(feed, new.read_at, Listed::all(texts, &[]), snapshot, None);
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
        next.maps = Listed::all(new, &last.maps);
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
        let has_hashes =
            |(&map, text): (_, &Vec<u8>)| matches!(without_hashes(map, text), Cow::Owned(_));
        let bytes = if !head.is_intact || (!self.with_hashes && old.iter().any(has_hashes)) {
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

    pub(super) fn put_delta(&mut self, last: &Manifest, old: &Texts, new: &Texts) -> Result<Link> {
        let delta = Pack::delta(last.serial + 1, last.total(), last.delta.clone(), old, new)?;
        self.put(delta, Kind::Delta)
    }

    pub(super) fn put(&mut self, Pack { link, bytes }: Pack, kind: Kind) -> Result<Link> {
        let path = format!("{FILES}/{}", link.file(kind)?);
        self.store.put(&path, &bytes).context(path).map(|()| link)
    }

    /// Says whether the feed still had `head`, and so now has `next`.
    pub(super) fn swap(&mut self, head: Option<&Head>, next: &Manifest) -> Result<bool> {
        let expected = head.and_then(|head| head.validator.as_ref());
        self.store.swap_manifest(expected, &self.key.sign(next)?).context(MANIFEST)
    }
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
        self.pinned = self.is_rolled_back().then(|| std::mem::take(&mut contents.texts));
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
        self.publish(update).with_context(|| self.address.to_string())?;
        let has_hashes = |texts: &Texts| {
            texts.iter().any(|(&map, it)| matches!(without_hashes(map, it), Cow::Owned(_)))
        };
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
