//! Which share of the directory is shut out. A node has few of its users, so it cannot tell by its own.
//!
//! A fixed sample keeps the cost the same at any size, and lets the decision itself do the counting.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use nsscache_common::access::Refusal;
use nsscache_common::record::{Passwd, Record, Shutout};
use nsscache_common::{Error, Map, MapFile, shown};

use super::standing::Standing;

/// A directory with no more users is counted whole.
const USUAL_SIZE: usize = 512;

/// Where most are old leavers, the sample grows until it has so many others, or is this large.
const MIN_ADMITTED: usize = 128;
const MAX_SIZE: usize = 8192;

#[derive(Default)]
pub struct Sample {
    /// It has one uid of every 2 to this power.
    pub level: u32,
    pub admitted: BTreeSet<u32>,
    /// The names by uid. Those whom `deny` has named count as admitted.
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
        let at_least = |level| users.keys().filter(|&&it| level_of(it) >= level).count();
        let usual = (level..).find(|&it| at_least(it) <= USUAL_SIZE).unwrap_or(level);
        let mut sample = Self::default();
        for next in (level..=usual).rev() {
            sample.level = next;
            let is_new =
                |uid: u32| level_of(uid) == next || (next == usual && level_of(uid) > next);
            for (&uid, name) in users.iter().filter(|it| is_new(*it.0)) {
                match standing.against(name) {
                    None | Some(Refusal::DeniedByHand) => drop(sample.admitted.insert(uid)),
                    Some(_) => drop(sample.shut_out.insert(uid, name.clone())),
                }
            }
            if sample.admitted.len() >= MIN_ADMITTED {
                break;
            }
        }
        Ok(sample)
    }
}
