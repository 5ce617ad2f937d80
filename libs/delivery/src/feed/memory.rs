//! What a publisher remembers of its feed, so that it can go on after the folder is lost or restored.

use std::collections::BTreeSet;

use anyhow::Result;
use nsscache_generation::PublisherDisk;
use nsscache_generation::feed::{Manifest, sha256};
use serde::{Deserialize, Serialize};

const VERSION: u32 = 1;

/// Nodes may have serials that a rival wrote, or that a crash kept us from remembering.
const SERIAL_GAP: u64 = 1000;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    version: u32,
    /// The last that we wrote, or found to be as we would have written it.
    pub manifest: Manifest,
    /// The bundle that it names.
    pub policy: Option<String>,
    /// Our own items as they were when they were last the feed's.
    pub own_policy: Option<Edition>,
    /// Digests of the grants that a forced rollback has given back.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub forgiven: BTreeSet<String>,
}

/// The items that a publisher has been given.
pub struct OwnPolicy {
    pub bundle: Vec<u8>,
    /// When its items were last edited, in milliseconds since 1970.
    pub edited_at: u64,
}

/// A bundle's digest, and when its items were edited.
pub type Edition = (String, u64);

impl Memory {
    pub fn new(manifest: Manifest, policy: Option<String>, own_policy: Option<Edition>) -> Self {
        Self { version: VERSION, manifest, policy, own_policy, forgiven: BTreeSet::new() }
    }

    pub fn recall(disk: &dyn PublisherDisk) -> Option<Self> {
        serde_json::from_slice::<Self>(&disk.recall()?).ok().filter(|it| it.version == VERSION)
    }

    pub fn save(&self, disk: &dyn PublisherDisk) -> Result<()> {
        disk.note_serial(self.manifest.serial, self.manifest.rolled_back_to);
        disk.remember(&serde_json::to_vec(self)?)
    }

    pub fn policy_of(&self, manifest: &Manifest) -> Option<&str> {
        self.policy.as_deref().filter(|it| manifest.policy_digest() == Some(&sha256(it.as_bytes())))
    }

    /// If `found` is missing or from a backup, gives the manifest from which to go on.
    pub fn in_place_of(&self, found: Option<&Manifest>) -> Option<Manifest> {
        let mut last = self.manifest.clone();
        let is_lost = found.is_none_or(|it| it.feed == last.feed && it.serial < last.serial);
        last.serial = last.serial.checked_add(SERIAL_GAP)?;
        is_lost.then_some(last)
    }
}
