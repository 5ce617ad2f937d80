//! A service prints a message once for as long as its cause lasts.

use std::collections::HashSet;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Error;

use super::output::{problem, warning};

/// Clones share what they have seen.
#[derive(Clone, Default)]
pub struct RepeatFilter(Arc<Mutex<Messages>>);

#[derive(Default)]
struct Messages {
    of_last_round: HashSet<String>,
    of_this_round: HashSet<String>,
    has_failed: bool,
}

impl RepeatFilter {
    /// Whether the last round did not have this message.
    pub fn is_new(&self, message: &str) -> bool {
        let mut messages = self.messages();
        messages.of_this_round.insert(message.into());
        !messages.of_last_round.contains(message)
    }

    pub fn warn(&self, message: &str) {
        if self.is_new(message) {
            warning(message);
        }
    }

    pub fn next_round(&self) {
        let mut messages = self.messages();
        messages.of_last_round = mem::take(&mut messages.of_this_round);
    }

    /// Ends a round by printing a new failure, or that the service follows `source` again.
    pub fn report_round(&self, failure: Option<&Error>, source: &str) {
        let had_failed = mem::replace(&mut self.messages().has_failed, failure.is_some());
        match failure {
            Some(failure) if self.is_new(&format!("{failure:#}")) => problem(failure),
            None if had_failed => problem(format!("in step with the {source} again")),
            _ => {}
        }
        self.next_round();
    }

    fn messages(&self) -> MutexGuard<'_, Messages> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
