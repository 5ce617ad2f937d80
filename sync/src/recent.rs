//! How long the maps have lately been. A sync that follows sees a mass deletion as many small ones,
//! each of which would pass the guard.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use nsscache_common::Map;
use nsscache_generation::{Change, Loss};

/// That of the timer, so that following lets no more through than the timer does.
const WINDOW: Duration = Duration::from_secs(300);

/// For each map, the sizes that it has had, each with the time at which it was last seen.
#[derive(Default)]
pub struct Recent(BTreeMap<Map, Vec<(Instant, usize)>>);

impl Recent {
    pub(crate) fn losses(&self, changes: &[Change<'_>]) -> Vec<Loss> {
        let loss = |change: &Change<'_>| {
            let peak = self.sizes_before(change).map(|(_, size)| size).max()?;
            (change.after < change.before)
                .then(|| Loss::between_counts(change.map, peak, change.after))
        };
        changes.iter().filter_map(loss).collect()
    }

    /// What the operator has let through counts no further.
    pub(crate) fn note(&mut self, changes: &[Change<'_>], is_allowed: bool) {
        for change in changes {
            let mut sizes: Vec<_> = self.sizes_before(change).collect();
            sizes.push((Instant::now(), change.before));
            sizes.retain(|&(_, size)| size > change.after && !is_allowed);
            sizes.push((Instant::now(), change.after));
            self.0.insert(change.map, sizes);
        }
    }

    /// None if another run has written the map meanwhile, as one with `--allow-removed` does.
    fn sizes_before(&self, change: &Change<'_>) -> impl Iterator<Item = (Instant, usize)> {
        let is_ours = |sizes: &&Vec<(_, _)>| sizes.last().is_some_and(|it| it.1 == change.before);
        let sizes = self.0.get(&change.map).filter(is_ours).into_iter().flatten();
        sizes.copied().filter(|(at, _)| at.elapsed() < WINDOW)
    }
}
