//! Publishing maps that are already written, under the guards that a sync would apply.

use anyhow::Result;
use nsscache_generation::{Change, Contents, Destination, Generation, Guard, Update};

/// `report` gets the changes before the guard does, so that a dry run can show who would go.
pub fn publish<T>(
    destination: &mut dyn Destination,
    new: &Generation,
    guard: Guard,
    dry_run: bool,
    report: impl FnOnce(&[Change<'_>]) -> T,
) -> Result<T> {
    let old = destination.read()?;
    let changed = new.texts.iter().filter(|&(&map, text)| old.text(map) != Some(text));
    let changes =
        changed.map(|(&map, text)| Change::between(map, old.text(map).unwrap_or_default(), text));
    let reported = report(&Vec::from_iter(changes));
    let guard = Guard { shut_out: Guard::shut_out_by(&old, &new.texts), ..guard };
    let check = |old: &Contents| guard.check_all(old, &new.texts);
    check(&old)?;
    destination.write(Update { current: &old, new, recheck: &check, dry_run }).map(|()| reported)
}
