//! Publishing maps that are already written, under the guards that a sync would apply.

use anyhow::Result;
use nsscache_common::Map;
use nsscache_generation::{Change, Contents, Destination, Generation, Guard};

pub struct Publication {
    pub max_removed_percent: f64,
    pub allow_removed: usize,
    pub force_write: bool,
    pub dry_run: bool,
}

impl Publication {
    /// `report` gets the changes before the guards do, so that a dry run can show who would go.
    pub fn write<T>(
        &self,
        destination: &mut dyn Destination,
        new: &Generation,
        report: impl FnOnce(&[Change<'_>]) -> T,
    ) -> Result<T> {
        let old = destination.read()?;
        let changed = new.texts.iter().filter(|&(&map, text)| old.text(map) != Some(text));
        let reported =
            report(&Vec::from_iter(changed.map(|(&map, text)| {
                Change::between(map, old.text(map).unwrap_or_default(), text)
            })));
        let guard = Guard {
            percents: Map::ALL.map(|map| (map, self.max_removed_percent)).into(),
            allow_removed: self.allow_removed,
            shut_out: Guard::shut_out_by(&old, &new.texts),
            ..Guard::default()
        };
        let check = |old: &Contents| {
            if self.force_write { Ok(()) } else { guard.check_all(old, &new.texts) }
        };
        check(&old)?;
        destination.write(&old, new, &check, self.dry_run).map(|()| reported)
    }
}
