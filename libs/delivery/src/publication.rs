//! Publishing maps that are already written, under the guards that a sync would apply.

use anyhow::Result;
use nsscache_generation::guard::{Facts, Guard, Names, deliver, locked_in};
use nsscache_generation::{Change, Destination, Generation};

struct ShutOut(Names);

impl Facts for ShutOut {
    fn is_shut_out(&self, user: &[u8]) -> bool {
        self.0.contains(user)
    }
}

/// `disabled` are the users of whom more than the texts says that they are. Gives what `report`
/// makes of the changes that have gone out, or in a dry run would.
pub fn publish<T: Default>(
    destination: &mut dyn Destination,
    (new, disabled): (&Generation, Names),
    guard: &mut Guard,
    dry_run: bool,
    report: impl Fn(&[Change<'_>]) -> T,
) -> Result<T> {
    let mut shut_out = ShutOut(locked_in(&new.texts, nsscache_common::clock::now()));
    shut_out.0.extend(disabled);
    let (current, mut reported) = (destination.read()?, T::default());
    deliver(destination, (&current, new), (guard, &shut_out), dry_run, &mut |old, new| {
        let changed = new.iter().filter(|&(&map, text)| old.text(map) != Some(text));
        let changes = changed
            .map(|(&map, text)| Change::between(map, old.text(map).unwrap_or_default(), text));
        reported = report(&Vec::from_iter(changes));
    })?;
    Ok(reported)
}
