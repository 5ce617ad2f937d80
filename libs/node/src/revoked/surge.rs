//! Holding back the end of users' work when too many are shut out at once.
//!
//! As in the sync's guards, those who pass count against those who follow soon after, and those who
//! are held do not. So a slow flood is held too, and a single lock after a sudden one is not.

use anyhow::Result;
use nsscache_generation::guard::is_too_many;

use super::sample::{Sample, level_of};
use super::standing::Revoked;
use crate::state::enabled::Bytes;
use crate::state::surge::{Ruling, Seen, Surge};

/// Those who are shut out within so many seconds count together.
const WINDOW: u64 = 300;

pub struct Guard<'a> {
    pub now: u64,
    pub percent: f64,
    /// Whether an operator agrees to all that is held.
    pub is_agreed: bool,
    /// How many users have work here, whether they are shut out or not.
    pub present: usize,
    pub is_shut_out: &'a dyn Fn(&[u8]) -> bool,
    pub sample: &'a dyn Fn() -> Result<Sample>,
}

impl Guard<'_> {
    /// Takes those who are shut out and have work here. Gives those whose work may end, and the others.
    pub fn judge(&self, surge: &mut Surge, mut revoked: Vec<Revoked>) -> Result<[Vec<Revoked>; 2]> {
        let by_hand = Vec::from_iter(revoked.extract_if(.., |it| it.is_by_hand));
        surge.users.retain(|_, it| self.is_settled(it) || (self.is_shut_out)(&it.name.0));
        if !self.is_recent(surge.sampled_at)
            || revoked.iter().any(|it| !surge.users.contains_key(&it.uid))
        {
            self.rule_on_the_new(surge, &(self.sample)()?, &revoked);
        }
        for seen in surge.users.values_mut() {
            if matches!(seen.ruling, Ruling::Held(it) if self.is_agreed || f64::from(it) <= self.percent)
            {
                (seen.ruling, seen.since) = (Ruling::Agreed, self.now);
            }
        }
        let is_held = |it: &mut Revoked| {
            surge.users.get(&it.uid).is_none_or(|it| matches!(it.ruling, Ruling::Held(_)))
        };
        let held = Vec::from_iter(revoked.extract_if(.., is_held));
        Ok([[by_hand, revoked].concat(), held])
    }

    fn rule_on_the_new(&self, surge: &mut Surge, sample: &Sample, revoked: &[Revoked]) {
        let has_work = |uid: &u32| revoked.iter().any(|it| it.uid == *uid);
        surge.old.extend(surge.users.iter().filter(|it| self.is_settled(it.1)).map(|it| it.0));
        surge.old.retain(|it| sample.shut_out.contains_key(it) || has_work(it));
        surge.users.retain(|uid, it| {
            !self.is_settled(it)
                && (sample.shut_out.contains_key(uid) || has_work(uid) || self.is_recent(it.since))
        });
        let is_first = surge.sampled_at == 0;
        let mut new = sample.shut_out.clone();
        new.extend(revoked.iter().map(|it| (it.uid, it.name.clone())));
        new.retain(|uid, _| !surge.users.contains_key(uid));
        // A flood makes the sample grow. Of those whom it gains, nobody knows since when they are shut out.
        let was_sampled = |uid: &u32| is_first || level_of(*uid) >= surge.level;
        let counts = |uid: &u32| !surge.old.contains(uid) && (has_work(uid) || was_sampled(uid));

        let lately = surge
            .users
            .values()
            .filter(|it| it.ruling == Ruling::Passed && self.is_recent(it.since));
        let lost = lately.clone().count() + new.keys().filter(|it| counts(it)).count();
        let (gone_here, new_here) = (
            lately.filter(|it| it.had_work).count(),
            new.keys().filter(|it| has_work(it) && counts(it)).count(),
        );
        let shares = [
            (lost, sample.admitted.iter().filter(|it| was_sampled(it)).count() + lost),
            (gone_here + new_here, gone_here + self.present),
        ];
        let excess = shares.into_iter().filter(|&(lost, of)| is_too_many(lost, of, self.percent));
        let percent = excess.map(|(lost, of)| (lost * 100).div_ceil(of.max(lost)) as u8).max();

        let (mut seen, mut old) = (Vec::new(), Vec::new());
        for (uid, name) in new {
            let (since, ruling) = match (counts(&uid), has_work(&uid)) {
                (true, has_work) if has_work || !is_first => {
                    (self.now, percent.map_or(Ruling::Passed, Ruling::Held))
                }
                (_, true) => (0, Ruling::Agreed),
                (_, false) => {
                    old.push(uid);
                    continue;
                }
            };
            seen.push((uid, Seen { name: Bytes(name), since, had_work: has_work(&uid), ruling }));
        }
        surge.users.extend(seen);
        surge.old.extend(old);
        (surge.sampled_at, surge.level) = (self.now, sample.level);
    }

    fn is_settled(&self, seen: &Seen) -> bool {
        !self.is_recent(seen.since) && !matches!(seen.ruling, Ruling::Held(_))
    }

    fn is_recent(&self, time: u64) -> bool {
        self.now.abs_diff(time) < WINDOW
    }
}
