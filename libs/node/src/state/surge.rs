//! The guard's memory of who has lately been shut out.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::enabled::Bytes;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Surge {
    /// When the sample was last taken, in seconds since 1970. It is 0 before the first.
    pub sampled_at: u64,
    /// It had one uid of every 2 to this power.
    pub level: u32,
    /// Those of the sample who have been shut out for a while.
    pub old: BTreeSet<u32>,
    /// Those who are new or held, or have work here, by uid.
    pub users: BTreeMap<u32, Seen>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seen {
    pub name: Bytes,
    pub since: u64,
    pub had_work: bool,
    pub ruling: Ruling,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Ruling {
    /// She counts against those who follow soon after.
    Passed,
    /// She was one of this percentage.
    Held(u8),
    Agreed,
}
