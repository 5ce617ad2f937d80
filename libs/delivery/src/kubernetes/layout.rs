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
    pub(super) fn of_map(&self, map: Map) -> KeyRef {
        self.key_ref(map.name(), format!("{}.cache", map.name()))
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
