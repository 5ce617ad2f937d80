//! Delivering the maps as Secrets, which the kubelets carry to the pods.

mod api;
mod checks;
mod ledger;
mod published;
mod publisher;
mod secrets;

use std::borrow::Cow;

use anyhow::{Result, ensure};
use nsscache_common::Map;
use nsscache_generation::parts;

pub use api::Connection;
use api::Slot;
pub use publisher::Stored;
pub use secrets::Secrets;

/// A slot, and what it is to hold.
type Item<'a> = (Slot, Cow<'a, [u8]>);

/// Which Secrets hold the maps.
#[derive(Clone)]
pub struct Layout {
    pub prefix: String,
    /// With none, each map has a Secret of its own.
    pub parts: Option<usize>,
}

impl Layout {
    fn of_map(&self, map: Map) -> Slot {
        self.slot(map.name(), format!("{}.cache", map.name()))
    }

    fn of_part(&self, part: usize) -> Slot {
        self.slot(&parts::key(part), parts::key(part))
    }

    fn of_state(&self, piece: usize, key: &str) -> Slot {
        self.slot(&if piece == 0 { "state".into() } else { format!("state-{piece}") }, key.into())
    }

    fn slot(&self, suffix: &str, key: String) -> Slot {
        Slot { secret: format!("{}-{suffix}", self.prefix), key }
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
