//! What the maps have lately lost. A sync that follows sees a mass deletion as many small ones, each
//! of which would pass the guard.

use std::time::{Duration, Instant};

use nsscache_common::Map;
use nsscache_generation::{Change, Guard, Loss, Unit};

/// That of the timer, whose guard sees as much at once.
const WINDOW: Duration = Duration::from_secs(300);

/// In the order of time.
#[derive(Default)]
pub struct LossHistory(Vec<Shrinkage>);

pub(crate) struct Shrinkage {
    at: Instant,
    /// Where several are merged.
    directory: Option<String>,
    map: Map,
    unit: Unit,
    /// Less what it has gained.
    lost: isize,
}

impl LossHistory {
    pub(crate) fn measure(
        guard: &Guard,
        changes: &[Change<'_>],
        directory: Option<&str>,
    ) -> Vec<Shrinkage> {
        let of_change = |change: &Change<'_>| {
            let (at, map) = (Instant::now(), change.map);
            let net = |(lost, gained): (usize, usize)| lost.cast_signed() - gained.cast_signed();
            let entries = (Unit::Entries, (change.removed.len(), change.added.len()));
            [entries, (Unit::Memberships, guard.memberships_moved(change))].map(|(unit, moved)| {
                Shrinkage {
                    at,
                    directory: directory.map(String::from),
                    map,
                    unit,
                    lost: net(moved),
                }
            })
        };
        changes.iter().flat_map(of_change).filter(|it| it.lost != 0).collect()
    }

    /// How far `now` takes each map below its peak within the window.
    pub(crate) fn losses(&self, now: &[Shrinkage], changes: &[Change<'_>]) -> Vec<Loss> {
        let loss = |&Shrinkage { map, unit, lost, ref directory, .. }: &Shrinkage| {
            let counts = |it: &&Shrinkage| {
                (it.map, it.unit, &it.directory) == (map, unit, directory)
                    && it.at.elapsed() < WINDOW
            };
            let earlier = self.0.iter().filter(counts).fold(0, |sum, it| (sum + it.lost).max(0));
            let change = changes.iter().find(|change| change.map == map)?;
            let (earlier, lost) = (earlier.cast_unsigned(), usize::try_from(lost).ok()?);
            (earlier > 0).then(|| Loss::after_earlier(change, unit, earlier, lost))
        };
        now.iter().filter_map(loss).collect()
    }

    pub(crate) fn note(&mut self, now: Vec<Shrinkage>) {
        self.0.retain(|it| it.at.elapsed() < WINDOW);
        self.0.extend(now);
    }
}
