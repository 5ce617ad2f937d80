//! How long a service waits between two rounds.

use std::time::Duration;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(10);

pub enum Pause {
    Exactly(Duration),
    About(Duration),
    /// What the round has left of about this period.
    RestOf(Duration),
    /// After a failure: about `instead`, or else a pause that doubles with each failure in a row.
    Retry {
        instead: Option<Duration>,
    },
}

/// The pause after the last failure.
#[derive(Default)]
pub(super) struct BackOff(Duration);

impl Pause {
    pub(super) fn length(self, round: Duration, BackOff(retry): &mut BackOff) -> Duration {
        match self {
            Self::Exactly(pause) => pause,
            Self::About(pause) => jittered(pause),
            Self::RestOf(period) => jittered(period).saturating_sub(round),
            Self::Retry { instead } => {
                // A round that lasted this long had reached its server.
                let doubled = if round > LAST_RETRY { Duration::ZERO } else { *retry * 2 };
                *retry = doubled.clamp(FIRST_RETRY, LAST_RETRY);
                jittered(instead.unwrap_or(*retry))
            }
        }
    }
}

/// A tenth either way keeps the nodes of a fleet from all asking at the same moment.
pub fn jittered(period: Duration) -> Duration {
    period.mul_f64(0.9 + 0.2 * fastrand::f64())
}
