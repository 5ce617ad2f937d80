//! What a follower keeps from one run for the next.

use std::cmp::Ordering;
use std::collections::BTreeMap;
use std::ops::Range;

use memchr::memrchr;
use nsscache_common::Map;
use nsscache_common::record::first_line;
use nsscache_generation::guard::Names;
use nsscache_generation::{Text, Texts};

use crate::render::RoleFacts;

/// It is that of a run which held nothing and had no fault. So the texts of accounts are sorted, and have
/// one line for each name.
pub struct Basis {
    pub texts: Texts,
    pub ledger: Text,
    pub(crate) read_at: u64,
    pub(crate) shut_out: Names,
    pub(crate) roles: RoleFacts,
    pub(crate) skipped: BTreeMap<Map, usize>,
    /// How many entries each map has.
    pub(crate) counts: BTreeMap<Map, usize>,
}

impl Basis {
    pub(super) fn text(&self, map: Map) -> &[u8] {
        self.texts.get(&map).map_or(&[], AsRef::as_ref)
    }

    /// It is empty if there is none.
    pub(super) fn line(&self, map: Map, name: &[u8]) -> &[u8] {
        line_of(self.text(map), name)
    }
}

pub fn line_of<'a>(text: &'a [u8], name: &[u8]) -> &'a [u8] {
    &text[place_of(text, name)]
}

/// Where the line with this name is, or would be.
pub fn place_of(text: &[u8], name: &[u8]) -> Range<usize> {
    let (mut low, mut high) = (0, text.len());
    while low < high {
        let start = memrchr(b'\n', &text[low..low.midpoint(high)]).map_or(low, |at| low + at + 1);
        let line = first_line(&text[start..]);
        match name_on(line).cmp(name) {
            Ordering::Less => low = start + line.len(),
            Ordering::Greater => high = start,
            Ordering::Equal => return start..start + line.len(),
        }
    }
    low..low
}

pub fn name_on(line: &[u8]) -> &[u8] {
    line.split(|&byte| byte == b':').next().unwrap_or_default()
}
