//! What the maps have lost in the last minutes. A sync that follows sees a mass deletion as many
//! small ones, each of which would pass the guard.

use std::time::{Duration, Instant};

use nsscache_common::Map;
use nsscache_generation::{Change, Loss, ShutOut, Unit};

/// The period of the sync's timer, so that the guard sees as much at once as it does there.
const WINDOW: Duration = Duration::from_secs(300);

/// The oldest comes first.
#[derive(Default)]
pub struct LossHistory(Vec<Shrinkage>);

pub struct Shrinkage {
    at: Instant,
    /// The directory's name, the map, and what is counted.
    subject: (String, Map, Unit),
    /// What has gone, less what has come.
    lost: isize,
}

#[derive(Default)]
pub struct Trend {
    /// What this run alone loses.
    pub shrinkage: Vec<Shrinkage>,
    /// How far this run and the earlier ones together take each map below its peak.
    pub losses: Vec<Loss>,
}

impl LossHistory {
    pub(crate) fn measure(&self, directory: &str, changes: &[Change], shut_out: &ShutOut) -> Trend {
        let mut trend = Trend::default();
        for change in changes {
            let entries = (Unit::Entries, (change.removed.len(), change.added.len()));
            let memberships = (Unit::Memberships, change.memberships_moved(shut_out));
            for (unit, (gone, come)) in [entries, memberships] {
                let (subject, at) = ((directory.into(), change.map, unit), Instant::now());
                let (earlier, lost) =
                    (self.lost_earlier(&subject), gone.cast_signed() - come.cast_signed());
                if earlier > 0 && gone > come {
                    trend.losses.push(Loss::after_earlier(change, unit, earlier, gone - come));
                }
                trend.shrinkage.extend((lost != 0).then_some(Shrinkage { at, subject, lost }));
            }
        }
        trend
    }

    pub(crate) fn record(&mut self, shrinkage: Vec<Shrinkage>) {
        self.0.retain(|it| it.at.elapsed() < WINDOW);
        self.0.extend(shrinkage);
    }

    fn lost_earlier(&self, subject: &(String, Map, Unit)) -> usize {
        let in_window =
            self.0.iter().filter(|it| it.subject == *subject && it.at.elapsed() < WINDOW);
        in_window.fold(0, |sum, it| sum.saturating_add_signed(it.lost))
    }
}
