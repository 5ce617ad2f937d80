//! Under steady churn, changes that take nothing away wait for each other, so that nodes do not rewrite
//! their maps all the time.

use std::time::{Duration, Instant};

/// So many generations in a row go out at once.
const BURST: u32 = 5;

/// After those, it allows one in each period.
pub struct Gathering {
    period: Duration,
    /// Each generation moves it on by one period.
    busy_until: Instant,
}

impl Gathering {
    pub fn new(period: Duration, now: Instant) -> Self {
        Self { period, busy_until: now }
    }

    pub fn delay(&self, now: Instant) -> Duration {
        self.busy_until.saturating_duration_since(now + self.period * (BURST - 1))
    }

    pub fn note_generation(&mut self, now: Instant) {
        self.busy_until = (self.busy_until.max(now) + self.period).min(now + self.period * BURST);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_few_changes_go_at_once_and_steady_ones_once_in_a_period() {
        let start = Instant::now();
        let mut gathering = Gathering::new(Duration::from_secs(10), start);
        let goes_out = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            gathering.delay(now).is_zero().then(|| gathering.note_generation(now)).is_some()
        };
        let seconds = Vec::from_iter((0..35).chain(100..103).filter(goes_out));
        assert_eq!(seconds, [0, 1, 2, 3, 4, 10, 20, 30, 100, 101, 102]);
    }
}
