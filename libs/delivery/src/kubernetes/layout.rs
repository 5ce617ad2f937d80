//! Which key of which Secret holds what.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use nsscache_common::Map;
use nsscache_generation::parts;

/// One key of one Secret.
#[derive(Clone)]
pub struct KeyRef {
    pub secret: String,
    pub key: String,
}

/// A key, and what it is to hold.
pub type KeyValue<'a> = (KeyRef, Cow<'a, [u8]>);

/// Which Secrets hold the maps.
#[derive(Clone)]
pub struct Layout {
    pub prefix: String,
    /// With none, each map has a Secret of its own.
    pub parts: Option<usize>,
}

impl Layout {
    /// Pods and roles that name only passwd's Secret get the shutout map too.
    pub(super) fn of_map(&self, map: Map) -> KeyRef {
        let secret = if map == Map::Shutout { Map::Passwd } else { map };
        self.key_ref(secret.name(), format!("{}.cache", map.name()))
    }

    /// Only rules and `kubectl` need the two that are left out, and those take a feed.
    pub(super) fn holds(&self, map: Map) -> bool {
        self.parts.is_some() || !matches!(map, Map::Names | Map::Identity)
    }

    pub(super) fn of_part(&self, part: usize) -> KeyRef {
        self.key_ref(&parts::key(part), parts::key(part))
    }

    pub(super) fn of_state(&self, piece: usize, key: &str) -> KeyRef {
        let suffix = if piece == 0 { "state".into() } else { format!("state-{piece}") };
        self.key_ref(&suffix, key.into())
    }

    fn key_ref(&self, suffix: &str, key: String) -> KeyRef {
        KeyRef { secret: format!("{}-{suffix}", self.prefix), key }
    }
}

/// Holds a prefix or a namespace to the rule for a Secret's name, which also keeps it one segment
/// of a URL.
pub fn check_name(name: &str) -> Result<()> {
    let is_label = |label: &str| {
        label.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
            && !label.is_empty()
            && label.trim_matches('-') == label
    };
    ensure!(
        name.split('.').all(is_label),
        "use lower-case letters and digits, with `-` or `.` only between them"
    );
    Ok(())
}
