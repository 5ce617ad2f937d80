//! Warnings on stderr, and a running count where that is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use nsscache_common::Map;
use nsscache_sync::Progress;

use crate::output::Warnings;

pub struct Console(ProgressBar);

impl Console {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template(
            "{spinner} fetched {human_pos} entries in {elapsed} {msg}",
        );
        let bar = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self(bar.with_finish(ProgressFinish::AndClear))
    }

    pub fn finish(self) {
        self.0.finish_and_clear();
    }
}

impl Progress for Console {
    fn fetched(&self, map: Map, entries: usize) {
        self.0.set_message(map.name());
        self.0.inc(entries as u64);
    }

    fn warn(&self, message: &str) {
        self.0.suspend(|| Warnings.warn(message));
    }
}
