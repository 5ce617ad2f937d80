//! What a feed holds now, and the files that lead there.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use nsscache_common::Map;
use serde::{Deserialize, Serialize};

use super::revocations::Revocations;
use super::{FORMAT, MAX_TEXT_BYTES, sha256};
use crate::{Text, Texts, count_entries};

/// A new node asks for each delta after the snapshot in turn.
const MAX_DELTAS_AFTER_SNAPSHOT: u64 = 100;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    format: u64,
    /// It is random, and the same for as long as the feed lasts.
    pub feed: String,
    /// It grows by one with each generation.
    pub serial: u64,
    /// When the directory was last known to be read whole, in seconds since 1970.
    pub read_at: u64,
    pub maps: Vec<Listed>,
    pub snapshot: Link,
    /// The latest delta. Each names the one before it.
    pub delta: Option<Link>,
    /// The first serial from which the deltas that are kept lead here.
    pub oldest: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Link>,
    /// When the policy's items were last edited, in milliseconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy_edited_at: Option<u64>,
    /// The directory's own time of the last change that the maps know, in microseconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changed_at: Option<u64>,
    /// Within how many seconds the publisher will give a later `read_at`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renews_every: Option<u64>,
    #[serde(default, skip_serializing_if = "Revocations::is_empty")]
    pub revocations: Revocations,
    /// The serial whose accounts the maps have, until `resume`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_back_to: Option<u64>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    pub map: String,
    pub bytes: u64,
    pub entries: usize,
    pub sha256: String,
}

/// A file of the feed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Link {
    /// The serial of the generation that the file leads to.
    pub serial: u64,
    pub sha256: String,
    pub bytes: u64,
    pub unpacked: u64,
    /// The bytes of all the feed's deltas up to this serial, so that a node can tell whether
    /// the deltas or the snapshot are the smaller download.
    pub total: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Snapshot,
    Delta,
    Policy,
}

impl Manifest {
    /// The manifest of a new feed, whose snapshot has the serial 1.
    pub fn first(
        feed: String,
        read_at: u64,
        maps: Vec<Listed>,
        snapshot: Link,
        policy: Option<Link>,
    ) -> Self {
        let (format, serial, delta) = (FORMAT, snapshot.serial, None);
        let (policy_edited_at, changed_at, renews_every) = (None, None, None);
        Self {
            format,
            feed,
            serial,
            read_at,
            maps,
            snapshot,
            delta,
            oldest: serial,
            policy,
            policy_edited_at,
            changed_at,
            renews_every,
            revocations: Revocations::default(),
            rolled_back_to: None,
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        crate::check_format(json, FORMAT, "a manifest")?;
        let manifest: Self = serde_json::from_slice(json).context("not a manifest")?;
        manifest.check().map(|()| manifest)
    }

    pub fn to_line(&self) -> Result<Vec<u8>> {
        self.check()?;
        Ok([serde_json::to_vec(self)?, vec![b'\n']].concat())
    }

    /// A later release may publish a map that this one has no use for.
    pub fn known_maps(&self) -> BTreeMap<Map, &Listed> {
        self.maps.iter().filter_map(|listed| Some((Map::named(&listed.map)?, listed))).collect()
    }

    pub fn digests(&self) -> BTreeMap<Map, String> {
        self.known_maps().into_iter().map(|(map, listed)| (map, listed.sha256.clone())).collect()
    }

    /// Whether both have the same maps and the same policy.
    pub fn has_same_contents(&self, other: &Self) -> bool {
        self.maps == other.maps && self.policy_digest() == other.policy_digest()
    }

    /// Whether a node has to learn of `other` under a serial of its own.
    pub fn differs_from(&self, other: &Self) -> bool {
        !self.has_same_contents(other)
            || (&self.revocations, self.rolled_back_to)
                != (&other.revocations, other.rolled_back_to)
    }

    pub fn policy_digest(&self) -> Option<&str> {
        self.policy.as_ref().map(|link| &*link.sha256)
    }

    pub fn total(&self) -> u64 {
        self.delta.as_ref().unwrap_or(&self.snapshot).total
    }

    /// Whether there are deltas from `installed` to this one, and they are the smaller download.
    pub fn is_best_reached_from(&self, installed: &Self) -> bool {
        installed.feed == self.feed
            && (self.oldest..self.serial).contains(&installed.serial)
            && self.snapshot.total.saturating_sub(installed.total()) <= self.snapshot.bytes
    }

    pub fn is_snapshot_due(&self) -> bool {
        self.serial - self.snapshot.serial >= MAX_DELTAS_AFTER_SNAPSHOT
            || self.total().saturating_sub(self.snapshot.total) > self.snapshot.bytes / 2
    }

    fn check(&self) -> Result<()> {
        let total = self.maps.iter().map(|listed| listed.bytes).fold(0, u64::saturating_add);
        ensure!(
            total <= MAX_TEXT_BYTES,
            "the maps take {total} bytes, and a feed may hold {} GiB",
            MAX_TEXT_BYTES >> 30
        );
        ensure!(
            is_hex(&self.feed, 32)
                && self.oldest <= self.snapshot.serial
                && self.snapshot.serial <= self.serial
                && self.serial < u64::MAX
                && self.delta.as_ref().unwrap_or(&self.snapshot).serial == self.serial,
            "its fields contradict each other"
        );
        Ok(())
    }
}

impl Listed {
    /// `earlier` gives a map's last listing with its text, which spares the work for one that has not changed.
    pub fn all<'a>(
        texts: &Texts,
        earlier: impl Fn(Map) -> Option<(&'a Self, &'a Text)>,
    ) -> Vec<Self> {
        let list = |(&map, text): (&Map, &Text)| match earlier(map) {
            Some((listed, old)) if old == text => listed.clone(),
            _ => {
                let (bytes, entries) = (text.len() as u64, count_entries(map, text));
                Self { map: map.name().into(), bytes, entries, sha256: sha256(text) }
            }
        };
        texts.iter().map(list).collect()
    }
}

impl Kind {
    fn suffix(self) -> &'static str {
        match self {
            Self::Snapshot => "snapshot",
            Self::Delta => "delta",
            Self::Policy => "policy",
        }
    }

    /// The kind and the serial that a file's name tells.
    pub fn of_file(name: &str) -> Option<(Self, u64)> {
        let ((serial, rest), kinds) =
            (name.split_once('-')?, [Self::Snapshot, Self::Delta, Self::Policy]);
        let (digest, suffix) = rest.split_once('.')?;
        let kind = kinds.into_iter().find(|kind| kind.suffix() == suffix && is_hex(digest, 64))?;
        Some((kind, serial.parse().ok()?))
    }
}

impl Link {
    pub fn file(&self, kind: Kind) -> Result<String> {
        ensure!(is_hex(&self.sha256, 64), "a file's SHA-256 is malformed");
        ensure!(
            self.bytes.max(self.unpacked) <= 2 * MAX_TEXT_BYTES,
            "a file is said to be larger than {} GiB",
            MAX_TEXT_BYTES >> 29
        );
        Ok(format!("{}-{}.{}", self.serial, self.sha256, kind.suffix()))
    }
}

fn is_hex(text: &str, digits: usize) -> bool {
    text.len() == digits && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
