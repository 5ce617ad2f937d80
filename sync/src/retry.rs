//! Trying again after a fault that may pass.

use std::thread::sleep;
use std::time::Duration;

use anyhow::{Error, Result};

use crate::Progress;
use crate::config::Settings;

pub enum Failure {
    /// With the pause that the server asked for, if it did.
    Passing(Error, Option<Duration>),
    Lasting(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Lasting(error)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Retry {
    attempts: u32,
    delay: Duration,
}

impl Retry {
    pub fn read(settings: &Settings<'_>, source: &str) -> Result<Self> {
        Ok(Self {
            attempts: settings.number(&format!("{source}_retry_max"))?.unwrap_or(3),
            delay: settings
                .seconds(&format!("{source}_retry_delay"))?
                .unwrap_or(Duration::from_secs(5)),
        })
    }

    pub fn run<T>(
        self,
        progress: &dyn Progress,
        mut attempt: impl FnMut() -> Result<T, Failure>,
    ) -> Result<T> {
        let mut made = 0;
        loop {
            made += 1;
            match attempt() {
                Ok(value) => return Ok(value),
                Err(Failure::Passing(error, pause)) if made < self.attempts => {
                    let pause = pause.unwrap_or(self.delay);
                    progress
                        .warn(&format!("{error:#}; trying again in {:.0} s", pause.as_secs_f64()));
                    sleep(pause);
                }
                Err(Failure::Passing(error, _) | Failure::Lasting(error)) => return Err(error),
            }
        }
    }
}
