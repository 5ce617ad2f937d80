//! A feed as a destination.
//!
//! Files are only added, and the manifest is replaced last, on condition that no rival has replaced
//! it meanwhile. So wherever a publisher stops, the feed is that of one whole generation.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::clock::is_in_the_future;
use nsscache_common::is_world_readable;
use nsscache_generation::feed::{Kind, Link, Listed, Manifest, Pack, sha256, without_hashes};
use nsscache_generation::{Contents, Destination, Texts, Update};
use nsscache_net::Warn;

use super::address::Address;
use super::download::{Damaged, Download, get_manifest};
use super::keys::{Signed, SigningKey};
use super::pruning;
use super::store::{FILES, Fetched, MANIFEST, Store, Validator};

const MAX_ATTEMPTS: usize = 8;

pub struct Feed<'a> {
    pub address: Address,
    key: SigningKey,
    pub(super) store: Box<dyn Store + 'a>,
    warn: Warn<'a>,
    pub with_hashes: bool,
    /// Whether to publish even over a later reading of the directory.
    pub force: bool,
    /// The bundle to publish. With none, the feed keeps the policy that it has.
    policy: Option<Vec<u8>>,
    /// The manifest that the last reading found, which the next writing is to replace.
    head: Option<Head>,
    /// Keeping this spares a publisher that runs on from unpacking the feed each time.
    last_written: Option<(Manifest, Texts)>,
    pub published: Option<Published>,
}

pub struct Published {
    pub serial: u64,
    /// The size of the delta, or else the snapshot. It is `None` if the feed had these texts already.
    pub bytes: Option<u64>,
}

/// The manifest that a feed has now.
struct Head {
    manifest: Manifest,
    validator: Option<Validator>,
    /// Whether our key has signed it.
    is_ours: bool,
    /// Whether it is ours, and its files give its texts.
    is_intact: bool,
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
            head: None,
            last_written: None,
            published: None,
        })
    }

    /// Moves the manifest's time on, and says whether it could: the feed must still have the texts
    /// that we last wrote.
    pub fn renew(&mut self, read_at: u64) -> Result<bool> {
        let mut renew = || {
            let Some(head) = self.read_head()?.filter(|it| it.is_ours) else { return Ok(false) };
            let mut next = head.manifest.clone();
            if self.last_written.as_ref().is_none_or(|(ours, _)| ours.maps != next.maps) {
                return Ok(false);
            }
            if !is_later(next.read_at, read_at) && next.read_at != read_at {
                next.read_at = read_at;
                // If this fails because a rival has just renewed it, that does as well.
                self.swap(Some(&head), &next)?;
            }
            anyhow::Ok(true)
        };
        renew().with_context(|| self.address.to_string())
    }

    /// Publishes the bundle at once, whatever becomes of the maps, and gives the serial if that is news.
    /// Where there is no feed of ours yet, it goes with the next maps.
    pub fn set_policy(&mut self, bundle: Vec<u8>) -> Result<Option<u64>> {
        self.policy = Some(bundle.clone());
        self.publish_policy(&bundle).with_context(|| self.address.to_string())
    }

    fn publish_policy(&mut self, bundle: &[u8]) -> Result<Option<u64>> {
        let (digest, no_texts) = (sha256(bundle), Texts::new());
        let is_due = |head: &Head| head.is_ours && head.manifest.policy_digest() != Some(&digest);
        for _ in 0..MAX_ATTEMPTS {
            let Some(head) = self.read_head()?.filter(is_due) else { return Ok(None) };
            let mut next = head.manifest.clone();
            next.serial += 1;
            next.policy = Some(self.put(Pack::plain(next.serial, bundle.into()), Kind::Policy)?);
            next.delta = Some(self.put_delta(&head.manifest, &no_texts, &no_texts)?);
            if self.swap(Some(&head), &next)? {
                return Ok(Some(next.serial));
            }
        }
        bail!("a rival publisher has come first {MAX_ATTEMPTS} times in a row")
    }

    fn read_head(&mut self) -> Result<Option<Head>> {
        let fetched = get_manifest(&mut *self.store, None).context(MANIFEST)?;
        let Fetched::File(file, validator) = fetched else { return Ok(None) };
        let head = Signed::split(&file).and_then(|signed| {
            let is_ours = self.key.has_signed(&signed);
            Ok(Head { manifest: signed.verify()?, validator, is_ours, is_intact: is_ours })
        });
        let advice = "restore it, or delete it to start a new feed, which each node has to accept";
        head.map(Some).with_context(|| format!("the manifest cannot be used; {advice}"))
    }

    fn read_contents(&mut self) -> Result<Contents> {
        let lacks_hashes = !self.with_hashes;
        let mut current = Contents { is_replaced_whole: true, lacks_hashes, ..Contents::default() };
        self.head = None;
        let Some(mut head) = self.read_head()? else { return Ok(current) };
        current.read_at = head.is_ours.then_some(head.manifest.read_at);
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

    /// A fault that a new snapshot mends is marked as [`Damaged`].
    fn read_texts(&mut self, Head { manifest, is_ours, .. }: &Head) -> Result<Texts> {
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

    fn publish(&mut self, Update { current, new, recheck, .. }: Update<'_>) -> Result<()> {
        let texts = self.texts_to_publish(&new.texts);
        let mut of_rival = None;
        for _ in 0..MAX_ATTEMPTS {
            let (head, old) = (self.head.take(), &of_rival.as_ref().unwrap_or(current).texts);
            let (next, bytes) = match &head {
                None => self.start_feed(&texts, new.read_at)?,
                Some(head) => self.continue_feed(head, old, &texts, new.read_at)?,
            };
            let is_there = head.as_ref().is_some_and(|it| it.is_intact && it.manifest == next);
            if is_there || self.swap(head.as_ref(), &next)? {
                self.published = Some(Published { serial: next.serial, bytes });
                if let Err(error) = self.renew_snapshot(&next, &texts).and_then(|()| self.prune()) {
                    (self.warn)(&format!("{}: published, but not tidied: {error:#}", self.address));
                }
                self.last_written = Some((next, texts));
                return Ok(());
            }
            recheck(of_rival.insert(self.read_contents()?))?;
        }
        bail!("a rival publisher has come first {MAX_ATTEMPTS} times in a row")
    }

    fn texts_to_publish(&self, texts: &Texts) -> Texts {
        if self.with_hashes {
            return texts.clone();
        }
        texts.iter().map(|(&map, text)| (map, without_hashes(map, text).into())).collect()
    }

    /// Writes the files of a new feed, and gives its manifest and the size of its snapshot.
    fn start_feed(&mut self, texts: &Texts, read_at: u64) -> Result<(Manifest, Option<u64>)> {
        let snapshot = self.put(Pack::snapshot(1, 0, texts)?, Kind::Snapshot)?;
        let (feed, bytes) = (format!("{:032x}", fastrand::u128(..)), snapshot.bytes);
        let (maps, policy) = (Listed::all(texts, &[]), self.put_policy(1)?);
        Ok((Manifest::first(feed, read_at, maps, snapshot, policy), Some(bytes)))
    }

    /// Gives the manifest that follows `head`. If that needs a snapshot or a delta, it writes the
    /// file and gives its size.
    fn continue_feed(
        &mut self,
        head: &Head,
        old: &Texts,
        new: &Texts,
        read_at: u64,
    ) -> Result<(Manifest, Option<u64>)> {
        let (last, mut next) = (&head.manifest, head.manifest.clone());
        next.maps = Listed::all(new, &last.maps);
        next.read_at = self.next_read_at(last, next.maps != last.maps, read_at)?;
        next.policy = self.next_policy(head)?;
        let is_changed = !next.has_same_contents(last);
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

    fn next_read_at(&self, last: &Manifest, have_maps_changed: bool, ours: u64) -> Result<u64> {
        let is_behind = is_later(last.read_at, ours);
        ensure!(
            !have_maps_changed || !is_behind || self.force,
            "refused: it has a later reading of the directory than this one, so access that has ended \
             could come back; --force-write allows that"
        );
        Ok(if is_behind && !have_maps_changed { last.read_at } else { ours })
    }

    fn next_policy(&mut self, head: &Head) -> Result<Option<Link>> {
        let last = &head.manifest.policy;
        ensure!(
            self.policy.is_some() || last.is_none() || head.is_ours,
            "its policy is signed with another key, and we will not sign that unseen; give --policy"
        );
        // Ours has gone out already, so any other in an intact feed is the later one.
        if self.policy.is_none() || (last.is_some() && head.is_intact) {
            return Ok(last.clone());
        }
        self.put_policy(head.manifest.serial + 1)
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
        self.read_head()?.map_or(Ok(()), |head| pruning::prune(&mut *self.store, &head.manifest))
    }

    fn put_policy(&mut self, serial: u64) -> Result<Option<Link>> {
        self.policy.clone().map(|it| self.put(Pack::plain(serial, it), Kind::Policy)).transpose()
    }

    fn put_delta(&mut self, last: &Manifest, old: &Texts, new: &Texts) -> Result<Link> {
        let delta = Pack::delta(last.serial + 1, last.total(), last.delta.clone(), old, new)?;
        self.put(delta, Kind::Delta)
    }

    fn put(&mut self, Pack { link, bytes }: Pack, kind: Kind) -> Result<Link> {
        let path = format!("{FILES}/{}", link.file(kind)?);
        self.store.put(&path, &bytes).context(path).map(|()| link)
    }

    /// Says whether the feed still had `head`, and so now has `next`.
    fn swap(&mut self, head: Option<&Head>, next: &Manifest) -> Result<bool> {
        let expected = head.and_then(|head| head.validator.as_ref());
        self.store.swap_manifest(expected, &self.key.sign(next)?).context(MANIFEST)
    }
}

/// A time far in the future is a wrong clock's, and must not hold up every publisher until then.
fn is_later(theirs: u64, ours: u64) -> bool {
    ours < theirs && !is_in_the_future(theirs)
}

impl Destination for Feed<'_> {
    fn read(&mut self) -> Result<Contents> {
        self.published = None;
        self.read_contents().with_context(|| self.address.to_string())
    }

    fn write(&mut self, update: Update<'_>) -> Result<()> {
        if update.dry_run {
            return Ok(());
        }
        self.publish(update).with_context(|| self.address.to_string())?;
        if let Address::Folder(folder) = &self.address
            && self.with_hashes
            && is_world_readable(&folder.join(MANIFEST))
        {
            (self.warn)(&format!(
                "{0} has password hashes, and every user can read it; chmod o-rx {0}",
                self.address
            ));
        }
        Ok(())
    }
}
