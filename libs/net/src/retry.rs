//! Trying again after a fault that may pass.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};

use crate::Warn;

pub enum Failure {
    /// It may pass. The server may have asked for a pause.
    Temporary(Error, Option<Duration>),
    /// Trying again cannot mend it, but another server may not have it.
    OfThisServer(Error),
    Permanent(Error),
}

/// When all attempts have to be over.
#[derive(Clone)]
pub struct Deadline {
    pub at: Instant,
    /// Heads the error of an attempt that ends after it.
    pub why: String,
}

impl Failure {
    pub fn error(&self) -> &Error {
        let (Self::Temporary(error, _) | Self::OfThisServer(error) | Self::Permanent(error)) = self;
        error
    }

    pub fn context(self, context: &str) -> Self {
        let add = |error: Error| error.context(context.to_owned());
        match self {
            Self::Temporary(error, pause) => Self::Temporary(add(error), pause),
            Self::OfThisServer(error) => Self::OfThisServer(add(error)),
            Self::Permanent(error) => Self::Permanent(add(error)),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Permanent(error)
    }
}

/// By default there is one attempt.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Retry {
    pub attempts: u32,
    pub delay: Duration,
}

impl Retry {
    pub fn run<T>(
        self,
        deadline: Option<&Deadline>,
        warn: Warn<'_>,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T> {
        let mut made = 0;
        loop {
            made += 1;
            let (error, pause) = match attempt() {
                Ok(value) => return Ok(value),
                Err(Failure::Temporary(error, pause)) => (error, pause.unwrap_or(self.delay)),
                Err(Failure::OfThisServer(error) | Failure::Permanent(error)) => return Err(error),
            };
            let pause = Some(pause).filter(|_| made < self.attempts);
            if let Some(Deadline { at, why }) = deadline
                && Instant::now() + pause.unwrap_or_default() >= *at
            {
                return Err(error.context(why.clone()));
            }
            let Some(pause) = pause else { return Err(error) };
            warn(&format!("{error:#}; trying again in {:.0} s", pause.as_secs_f64()));
            sleep(pause);
        }
    }
}
