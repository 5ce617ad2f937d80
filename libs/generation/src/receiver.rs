//! A node that takes its generations from a feed.

use std::collections::BTreeMap;

use anyhow::Result;
use nsscache_common::Map;

use crate::Texts;

pub trait Receiver {
    /// What the last pull has noted for the next.
    fn note(&self) -> Result<Option<Vec<u8>>>;

    /// Where that is, for messages.
    fn note_place(&self) -> String;

    /// Whether its text has this SHA-256, and can be left as it is.
    fn holds(&mut self, map: Map, sha256: &str) -> bool;

    /// Empty if it cannot be read.
    fn text(&self, map: Map) -> Vec<u8>;

    /// Takes the generation whose maps have these digests. `due` has the texts that it lacks.
    fn take(&mut self, note: &[u8], digests: &BTreeMap<Map, String>, due: Texts) -> Result<()>;
}
