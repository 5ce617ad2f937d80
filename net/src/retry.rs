//! Trying again after a fault that may pass.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Error, Result};

use crate::Warn;

pub enum Failure {
    /// With the pause that the server asked for, if it did.
    Passing(Error, Option<Duration>),
    Lasting(Error),
}

impl Failure {
    pub fn context(self, context: &str) -> Self {
        match self {
            Self::Passing(error, pause) => Self::Passing(error.context(context.to_owned()), pause),
            Self::Lasting(error) => Self::Lasting(error.context(context.to_owned())),
        }
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Retry {
    pub attempts: u32,
    pub delay: Duration,
}

impl Retry {
    pub fn run<T>(
        self,
        warn: Warn<'_>,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T> {
        let mut made = 0;
        loop {
            made += 1;
            match attempt() {
                Ok(value) => return Ok(value),
                Err(Failure::Passing(error, pause)) if made < self.attempts => {
                    let pause = pause.unwrap_or(self.delay);
                    warn(&format!("{error:#}; trying again in {:.0} s", pause.as_secs_f64()));
                    sleep(pause);
                }
                Err(Failure::Passing(error, _) | Failure::Lasting(error)) => return Err(error),
            }
        }
    }
}
