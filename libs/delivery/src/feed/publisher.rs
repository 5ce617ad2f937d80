//! A feed as a destination.
//!
//! Files are only added, and the manifest is replaced last, on condition that no rival has replaced
//! it meanwhile. So wherever a publisher stops, the feed is that of one whole generation.

use std::borrow::Cow;

use anyhow::{Context, Result, bail, ensure};
use nsscache_common::{Map, is_world_readable};
use nsscache_generation::feed::{Kind, Link, Listed, Manifest, Pack, sha256, without_hashes};
use nsscache_generation::{Contents, Destination, Generation, Recheck, Texts, is_in_the_future};
use nsscache_net::Warn;

use super::keys::{Signed, SigningKey};
use super::route::{Damaged, Route, get_manifest};
use super::store::{Address, Got, Store, Tag};
use super::{FILES, MANIFEST, pruning};

const MOST_ROUNDS: usize = 8;

pub struct Feed<'a> {
    address: Address,
    key: SigningKey,
    store: Box<dyn Store + 'a>,
    warn: Warn<'a>,
    pub with_hashes: bool,
    /// Whether to publish even over a later reading of the directory.
    pub force: bool,
    /// The bundle to publish. With none, the feed keeps the policy that it has.
    policy: Option<Vec<u8>>,
    /// What the last reading leaves for the writing.
    found: Option<Found>,
    /// What we last wrote. It spares a publisher that goes on from unpacking the feed each time.
    ours: Option<(Manifest, Texts)>,
    pub published: Option<Published>,
}

pub struct Published {
    pub serial: u64,
    /// Of the delta, or else the snapshot. `None` if the feed had these texts already.
    pub bytes: Option<u64>,
}

struct Found {
    manifest: Manifest,
    tag: Option<Tag>,
    is_ours: bool,
    /// Whether it is ours, and its files give its texts.
    is_sound: bool,
}

impl<'a> Feed<'a> {
    /// Nothing is read yet.
    pub fn new(address: Address, key: SigningKey, warn: Warn<'a>) -> Result<Self> {
        let store = address.store(warn).with_context(|| address.to_string())?;
        let (found, ours, published) = (None, None, None);
        Ok(Self {
            address,
            key,
            store,
            warn,
            with_hashes: false,
            force: false,
            policy: None,
            found,
            ours,
            published,
        })
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Moves the manifest's time on, and says whether it could: the feed must still have the texts
    /// that we last wrote.
    pub fn renew(&mut self, read_at: u64) -> Result<bool> {
        let mut renew = || {
            let Some(Found { mut manifest, tag, is_ours: true, .. }) = self.find()? else {
                return Ok(false);
            };
            if self.ours.as_ref().is_none_or(|(ours, _)| ours.maps != manifest.maps) {
                return Ok(false);
            }
            // A rival that renews it at the same moment does as well.
            if !is_later(manifest.read_at, read_at) && manifest.read_at != read_at {
                manifest.read_at = read_at;
                self.swap(tag.as_ref(), &manifest)?;
            }
            anyhow::Ok(true)
        };
        renew().with_context(|| self.address.to_string())
    }

    /// Publishes the bundle at once, whatever becomes of the maps, and gives the serial if that is news.
    /// Where there is no feed of ours yet, it goes with the next maps.
    pub fn set_policy(&mut self, bundle: Vec<u8>) -> Result<Option<u64>> {
        let digest = sha256(self.policy.insert(bundle.clone()));
        let mut publish = || {
            for _ in 0..MOST_ROUNDS {
                let is_due = |found: &Found| {
                    found.is_ours && found.manifest.policy_digest() != Some(&digest)
                };
                let Some(found) = self.find()?.filter(is_due) else { return Ok(None) };
                let mut next = found.manifest.clone();
                next.serial += 1;
                next.policy =
                    Some(self.put(Pack::plain(next.serial, bundle.clone()), Kind::Policy)?);
                let (place, none) = ((next.serial, found.manifest.total()), Texts::new());
                next.delta = Some(self.put(
                    Pack::delta(place.0, place.1, next.delta.take(), &none, &none)?,
                    Kind::Delta,
                )?);
                if self.swap(found.tag.as_ref(), &next)? {
                    return Ok(Some(next.serial));
                }
            }
            bail!("a rival publisher has come first {MOST_ROUNDS} times in a row")
        };
        publish().with_context(|| self.address.to_string())
    }

    fn policy_for(&mut self, found: Option<&Found>, serial: u64) -> Result<Option<Link>> {
        let last = found.and_then(|found| found.manifest.policy.clone());
        let Some(bundle) = self.policy.clone() else {
            ensure!(
                last.is_none() || found.is_some_and(|found| found.is_ours),
                "its policy is signed with another key, and we will not sign that unseen; give --policy"
            );
            return Ok(last);
        };
        // Ours has gone out already, so any other in a sound feed is the later one.
        match last.filter(|_| found.is_some_and(|found| found.is_sound)) {
            Some(last) => Ok(Some(last)),
            None => self.put(Pack::plain(serial, bundle), Kind::Policy).map(Some),
        }
    }

    fn find(&mut self) -> Result<Option<Found>> {
        let Got::File(file, tag) = get_manifest(&mut *self.store, None).context(MANIFEST)? else {
            return Ok(None);
        };
        let open = || {
            let signed = Signed::split(&file)?;
            let is_ours = self.key.has_made(&signed);
            anyhow::Ok(Found { manifest: signed.open()?, tag, is_ours, is_sound: is_ours })
        };
        let advice = "restore it, or delete it to start a new feed, which each node has to accept";
        open().map(Some).with_context(|| format!("the manifest cannot be used; {advice}"))
    }

    fn read_feed(&mut self) -> Result<Contents> {
        let mut held = Contents {
            is_replaced_whole: true,
            lacks_hashes: !self.with_hashes,
            ..Contents::default()
        };
        self.found = None;
        let Some(mut found) = self.find()? else { return Ok(held) };
        held.read_at = found.is_ours.then_some(found.manifest.read_at);
        let texts = match found.is_ours {
            true => self.texts_of(&found.manifest)?,
            // We cannot tell an earlier key of ours from an intruder's.
            false => Err("it is signed with another key".into()),
        };
        match texts {
            Ok(texts) => held.texts = texts,
            Err(fault) => {
                (self.warn)(&format!("{}: {fault}; it gets a new snapshot", self.address));
                let maps = found.manifest.known_maps().into_iter();
                held.counts = maps.map(|(map, listed)| (map, listed.entries)).collect();
                found.is_sound = false;
            }
        }
        self.found = Some(found);
        Ok(held)
    }

    /// Or else what is wrong with the feed.
    fn texts_of(&mut self, manifest: &Manifest) -> Result<Result<Texts, String>> {
        if !pruning::is_complete(manifest, &self.store.list().context(FILES)?) {
            return Ok(Err("some of its files are missing".into()));
        }
        if let Some((_, texts)) = self.ours.take().filter(|(ours, _)| ours.maps == manifest.maps) {
            return Ok(Ok(texts));
        }
        // The deltas from before the snapshot too, since a node that is behind needs them.
        let mut route = Route::to(manifest, &mut *self.store);
        let deltas = route.policy().and_then(|_| route.fetch_deltas_after(manifest.oldest));
        match deltas.and_then(|()| route.by_snapshot(manifest.known_maps().into_keys())) {
            Err(error) if error.is::<Damaged>() => Ok(Err(format!("{error:#}"))),
            texts => texts.map(Ok),
        }
    }

    fn publish(&mut self, held: &Contents, new: &Generation, recheck: Recheck<'_>) -> Result<()> {
        let shown = |(&map, text): (&Map, &'_ Vec<u8>)| -> (Map, Vec<u8>) {
            let text = if self.with_hashes { Cow::from(text) } else { without_hashes(map, text) };
            (map, text.into_owned())
        };
        let texts: Texts = new.texts.iter().map(shown).collect();
        let mut of_rival = None;
        for _ in 0..MOST_ROUNDS {
            let old = &of_rival.as_ref().unwrap_or(held).texts;
            let found = self.found.take();
            let (next, bytes) = self.prepare(found.as_ref(), old, &texts, new.read_at)?;
            let is_there = found.as_ref().is_some_and(|it| it.is_sound && it.manifest == next);
            if is_there || self.swap(found.and_then(|found| found.tag).as_ref(), &next)? {
                self.published = Some(Published { serial: next.serial, bytes });
                if let Err(error) = self.tidy(&next, &texts) {
                    (self.warn)(&format!("{}: published, but not tidied: {error:#}", self.address));
                }
                self.ours = Some((next, texts));
                return Ok(());
            }
            recheck(of_rival.insert(self.read_feed()?))?;
        }
        bail!("a rival publisher has come first {MOST_ROUNDS} times in a row")
    }

    /// Writes the file that the next manifest needs, if it needs one, and gives its size.
    fn prepare(
        &mut self,
        found: Option<&Found>,
        old: &Texts,
        new: &Texts,
        read_at: u64,
    ) -> Result<(Manifest, Option<u64>)> {
        let earlier = found.map(|found| found.manifest.known_maps()).unwrap_or_default();
        let list =
            |(&map, text): (&Map, &Vec<u8>)| Listed::of(map, text, earlier.get(&map).copied());
        let maps: Vec<_> = new.iter().map(list).collect();
        let Some(Found { manifest: last, is_sound, .. }) = found else {
            let link = self.put(Pack::snapshot(1, 0, new)?, Kind::Snapshot)?;
            let (feed, bytes) = (format!("{:032x}", fastrand::u128(..)), link.bytes);
            let mut first = Manifest::of_snapshot(feed, read_at, maps, link);
            first.policy = self.policy_for(None, 1)?;
            return Ok((first, Some(bytes)));
        };

        let (is_changed, is_behind) = (maps != last.maps, is_later(last.read_at, read_at));
        ensure!(
            !is_changed || !is_behind || self.force,
            "refused: it has a later reading of the directory than this one, so access that has ended \
             could come back; --force-write allows that"
        );
        let read_at = if is_behind && !is_changed { last.read_at } else { read_at };
        let policy = self.policy_for(found, last.serial + 1)?;
        let is_changed =
            is_changed || policy.as_ref().map(|it| &*it.sha256) != last.policy_digest();
        let serial = last.serial + u64::from(is_changed);
        // A delta would leave the hashes in the snapshot, for every new node to fetch.
        let has_hashes =
            |(&map, text): (&Map, &Vec<u8>)| matches!(without_hashes(map, text), Cow::Owned(_));
        if !is_sound || (!self.with_hashes && old.iter().any(has_hashes)) {
            let link = self.put(Pack::snapshot(serial, last.total(), new)?, Kind::Snapshot)?;
            let bytes = link.bytes;
            let mut next = Manifest::of_snapshot(last.feed.clone(), read_at, maps, link);
            next.policy = policy;
            return Ok((next, Some(bytes)));
        }
        let mut next = last.clone();
        (next.serial, next.read_at, next.maps, next.policy) = (serial, read_at, maps, policy);
        if is_changed {
            let delta = Pack::delta(serial, last.total(), last.delta.clone(), old, new)?;
            next.delta = Some(self.put(delta, Kind::Delta)?);
        }
        let bytes = next.delta.as_ref().filter(|_| is_changed).map(|delta| delta.bytes);
        Ok((next, bytes))
    }

    /// A snapshot takes seconds, so it comes after the delta has gone out.
    fn tidy(&mut self, ours: &Manifest, texts: &Texts) -> Result<()> {
        if ours.is_snapshot_due() {
            let link =
                self.put(Pack::snapshot(ours.serial, ours.total(), texts)?, Kind::Snapshot)?;
            if let Some(Found { manifest, tag, .. }) =
                self.find()?.filter(|it| it.manifest == *ours)
            {
                let mut next = manifest;
                // A node that is a little behind still finds its deltas.
                next.oldest = std::mem::replace(&mut next.snapshot, link).serial;
                self.swap(tag.as_ref(), &next)?;
            }
        }
        let Some(now) = self.find()? else { return Ok(()) };
        pruning::prune(&mut *self.store, &now.manifest)
    }

    fn put(&mut self, Pack { link, bytes }: Pack, kind: Kind) -> Result<Link> {
        let path = format!("{FILES}/{}", link.file(kind)?);
        self.store.put(&path, &bytes).context(path).map(|()| link)
    }

    fn swap(&mut self, expected: Option<&Tag>, next: &Manifest) -> Result<bool> {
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
        self.read_feed().with_context(|| self.address.to_string())
    }

    fn write(
        &mut self,
        held: &Contents,
        new: &Generation,
        recheck: Recheck<'_>,
        dry_run: bool,
    ) -> Result<()> {
        if dry_run {
            return Ok(());
        }
        self.publish(held, new, recheck).with_context(|| self.address.to_string())?;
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
