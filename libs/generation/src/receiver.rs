//! A node that takes its generations from a feed.

use std::collections::BTreeMap;

use anyhow::Result;
use nsscache_common::Map;

use crate::Texts;

pub trait Receiver {
    /// What the last pull has saved for the next.
    fn saved_state(&self) -> Result<Option<Vec<u8>>>;

    /// Where that state is kept, for messages.
    fn state_place(&self) -> String;

    /// Whether the map's text has this SHA-256, and can be left as it is.
    fn has_text(&mut self, map: Map, sha256: &str) -> bool;

    /// A text that cannot be read counts as empty.
    fn text(&self, map: Map) -> Vec<u8>;

    /// Installs the generation whose maps have these digests. `due` has the texts that it lacks.
    fn receive(&mut self, state: &[u8], digests: &BTreeMap<Map, String>, due: Texts) -> Result<()>;
}
