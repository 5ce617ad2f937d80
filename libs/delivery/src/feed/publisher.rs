//! A publisher's hold on its feed: reading and replacing the manifest, and adding files.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use nsscache_generation::feed::{Kind, Link, Manifest, Pack, sha256};
use nsscache_generation::{PublisherDisk, Texts, is_full};
use nsscache_net::Warn;

use super::address::Address;
use super::download::get_manifest;
use super::keys::{Signed, SigningKey};
use super::memory::{Memory, OwnPolicy};
use super::pruning;
use super::store::{FILES, Fetched, IDLE_TIMEOUT, MANIFEST, Store, Validator};

pub(super) const MAX_ATTEMPTS: usize = 8;

pub struct Feed<'a> {
    pub address: Address,
    key: SigningKey,
    pub(super) store: Box<dyn Store + 'a>,
    pub(super) warn: Warn<'a>,
    pub with_hashes: bool,
    /// Whether to publish even over a later reading of the directory.
    pub force: bool,
    /// With none, the feed keeps the policy that it has.
    pub(super) policy: Option<OwnPolicy>,
    pub disk: Option<Box<dyn PublisherDisk + 'a>>,
    /// What the disk had when the manifest was last read.
    pub(super) memory: Option<Memory>,
    /// The manifest that the last reading found, which the next writing is to replace.
    pub(super) head: Option<Head>,
    /// Keeping this spares a publisher that runs on from unpacking the feed each time.
    pub(super) last_written: Option<(Manifest, Texts)>,
    pub published: Option<Published>,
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
    pub is_lost: bool,
    /// Its texts, if it is rolled back and they have been read.
    pub pinned: Option<Texts>,
}

impl Head {
    pub fn is_rolled_back(&self) -> bool {
        self.is_intact && self.manifest.rolled_back_to.is_some()
    }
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
            published: None,
        })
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
    pub(super) fn make_room(&mut self) -> Result<()> {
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
        Ok(Some(Head {
            manifest,
            validator,
            is_ours: true,
            is_intact: false,
            is_lost: true,
            pinned: None,
        }))
    }

    fn read_manifest(&mut self) -> Result<Option<Head>> {
        let fetched = get_manifest(&mut *self.store, None, IDLE_TIMEOUT, &[]).context(MANIFEST)?;
        let Fetched::File(file, validator) = fetched else { return Ok(None) };
        let head = Signed::split(&file).and_then(|signed| {
            let (manifest, is_ours) = (signed.verify()?, self.key.has_signed(&signed));
            Ok(Head {
                manifest,
                validator,
                is_ours,
                is_intact: is_ours,
                is_lost: false,
                pinned: None,
            })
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
