//! Which share of the directory is shut out. A node has few of its users, so it cannot tell by its own.
//!
//! A fixed sample keeps the cost the same at any size, and lets the decision itself do the counting.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use nsscache_common::access::Refusal;
use nsscache_common::record::{Passwd, Record, Shutout};
use nsscache_common::{Error, Map, MapFile, shown};

use super::standing::Standing;

/// A directory with no more users is counted whole.
const MAX_SIZE: usize = 512;

#[derive(Default)]
pub struct Sample {
    /// It has one uid of every 2 to this power.
    pub level: u32,
    pub size: usize,
    /// The names by uid, other than those that `deny` has.
    pub shut_out: BTreeMap<u32, Vec<u8>>,
}

/// The highest level of a sample that has this uid. Sites number their users in strides.
pub fn level_of(uid: u32) -> u32 {
    uid.wrapping_mul(0x9e37_79b9).leading_zeros()
}

impl Sample {
    pub fn take(standing: &Standing<'_>) -> Result<Self> {
        let (mut level, mut users) = (0, BTreeMap::<u32, Vec<u8>>::new());
        for map in [Map::Passwd, Map::Shutout] {
            let file = MapFile::new(map, standing.places);
            let mut add = |line: &[u8]| {
                let (uid, name) = if map == Map::Passwd {
                    Passwd::parse(line).ok().map(|it| (it.uid, it.name))?
                } else {
                    Shutout::parse(line).ok().and_then(|it| Some((it.uid?, it.name)))?
                };
                (level_of(uid) >= level)
                    .then(|| users.entry(uid).or_insert_with(|| name.into()))?;
                while users.len() > MAX_SIZE {
                    level += 1;
                    users.retain(|&uid, _| level_of(uid) >= level);
                }
                Some(())
            };
            match file.read(|text| text.each_line(|_, line, _| _ = add(line))) {
                Err(Error::Missing) if map == Map::Shutout => {}
                read => read.with_context(|| shown(&file.path()))?,
            }
        }
        let size = users.len();
        users
            .retain(|_, name| standing.against(name).is_some_and(|it| it != Refusal::DeniedByHand));
        Ok(Self { level, size, shut_out: users })
    }
}
