//! The subordinate ids that have been allotted. None is ever given again, since files keep them.

use std::collections::BTreeMap;
use std::ops::Range;

#[derive(Default)]
pub struct Ranges {
    by_uid: BTreeMap<u32, Range<u32>>,
    /// The end of each range, by its start.
    ends: BTreeMap<u32, u32>,
}

impl Ranges {
    pub fn iter(&self) -> impl Iterator<Item = (u32, Range<u32>)> {
        self.by_uid.iter().map(|(&uid, ids)| (uid, ids.clone()))
    }

    pub fn of(&self, uid: u32) -> Option<Range<u32>> {
        self.by_uid.get(&uid).cloned()
    }

    pub fn has(&self, id: u32) -> bool {
        self.ends.range(..=id).next_back().is_some_and(|(_, &end)| id < end)
    }

    /// The first id after all of them.
    pub fn end(&self) -> u32 {
        self.ends.last_key_value().map_or(0, |(_, &end)| end)
    }

    /// Does nothing if the user has a range already, or another user has part of this one.
    pub fn keep(&mut self, uid: u32, ids: Range<u32>) {
        let is_taken =
            self.ends.range(..ids.end).next_back().is_some_and(|(_, &end)| end > ids.start);
        if !is_taken && !ids.is_empty() && !self.by_uid.contains_key(&uid) {
            self.ends.insert(ids.start, ids.end);
            self.by_uid.insert(uid, ids);
        }
    }

    /// Each pair is an old uid and a new one. All stay if one would take another's place.
    pub fn follow(&mut self, moves: &[(u32, u32)]) {
        let (before, ends) = (std::mem::take(&mut self.by_uid), &self.ends);
        let moves = BTreeMap::from_iter(moves.iter().copied());
        let uid_now = |uid: &u32| *moves.get(uid).unwrap_or(uid);
        self.by_uid = before.iter().map(|(uid, ids)| (uid_now(uid), ids.clone())).collect();
        if self.by_uid.len() < ends.len() {
            self.by_uid = before;
        }
    }
}
