//! Trying again after a fault that may pass.

use std::thread::sleep;
use std::time::{Duration, SystemTime};

use anyhow::{Error, Result};
use ureq::http::HeaderMap;

use crate::Progress;
use crate::config::Settings;

/// A longer wait would hold the lock, and revocations, for too long. The next run tries again.
const MAX_PAUSE: Duration = Duration::from_secs(300);

pub enum Failure {
    /// With the pause that the server asked for, if it did.
    Passing(Error, Option<Duration>),
    Lasting(Error),
}

impl Failure {
    /// Of an HTTP server that cannot answer now, and may say when it can.
    pub fn busy(status: Error, headers: &HeaderMap) -> Self {
        let pause = headers.get("Retry-After").and_then(|value| parse_pause(value.to_str().ok()?));
        match pause {
            Some(long) if long > MAX_PAUSE => {
                status.context(format!("the server asks us to wait {} s", long.as_secs())).into()
            }
            _ => Self::Passing(status, pause),
        }
    }

    pub fn context(self, context: &str) -> Self {
        match self {
            Self::Passing(error, pause) => Self::Passing(error.context(context.to_owned()), pause),
            Self::Lasting(error) => Self::Lasting(error.context(context.to_owned())),
        }
    }
}

/// `Retry-After` holds seconds or a date.
fn parse_pause(value: &str) -> Option<Duration> {
    let until = || {
        let date = httpdate::parse_http_date(value).ok()?;
        Some(date.duration_since(SystemTime::now()).unwrap_or_default())
    };
    value.trim().parse().ok().map(Duration::from_secs).or_else(until)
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
