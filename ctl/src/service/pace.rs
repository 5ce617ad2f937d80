//! When to look again at something that mostly changes with the maps.

use std::time::{Duration, Instant};

use nsscache_common::Stamp;

/// How often the stamps are compared.
pub const POLL: Duration = Duration::from_millis(200);

const FIRST_GAP: Duration = Duration::from_secs(1);
const LAST_GAP: Duration = Duration::from_secs(30);

/// A look is due at each change, and then ever more seldom. The later ones find a login or a job that
/// was under way, and an account that ends by the clock.
pub struct Pace {
    stamps: Vec<Option<Stamp>>,
    gap: Duration,
    next: Instant,
}

impl Pace {
    pub fn new() -> Self {
        Self { stamps: Vec::new(), gap: FIRST_GAP, next: Instant::now() }
    }

    pub fn is_due(&mut self, stamps: Vec<Option<Stamp>>) -> bool {
        if stamps != self.stamps {
            (self.stamps, self.gap, self.next) = (stamps, FIRST_GAP, Instant::now());
        }
        Instant::now() >= self.next
    }

    /// After a look that has found work, the next comes soon.
    pub fn note_look(&mut self, has_acted: bool) {
        let gap = if has_acted { FIRST_GAP } else { self.gap };
        (self.next, self.gap) = (Instant::now() + gap, LAST_GAP.min(gap * 2));
    }
}
