//! Working on several items at the same time.

use std::{panic, thread};

/// Gives the results in order. The first item runs on this thread, and each other on its own.
pub fn map<T: Send, R: Send>(
    mut items: impl Iterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let first = items.next();
        let threads = Vec::from_iter(items.map(|item| scope.spawn(|| work(item))));
        let others = threads.into_iter().map(|it| it.join());
        let others = others.map(|result| result.unwrap_or_else(|it| panic::resume_unwind(it)));
        first.map(&work).into_iter().chain(others).collect()
    })
}
