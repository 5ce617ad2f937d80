//! What has gone in the last minutes. A sync that follows sees a mass deletion as many small ones,
//! each of which would pass the guard.

use std::time::{Duration, Instant};

use super::holds::Subject;

/// The period of the sync's timer, so that the guard sees as much at once as it does there.
const WINDOW: Duration = Duration::from_secs(300);

/// Of each subject, the oldest comes first.
#[derive(Clone, Default)]
pub struct LossHistory(Vec<Loss>);

#[derive(Clone)]
struct Loss {
    at: Instant,
    subject: Subject,
    /// What has gone, less what has come.
    lost: isize,
}

impl LossHistory {
    pub(super) fn record(&mut self, subject: &Subject, lost: isize) {
        self.0.retain(|it| it.at.elapsed() < WINDOW);
        self.0.extend((lost != 0).then(|| Loss {
            at: Instant::now(),
            subject: subject.clone(),
            lost,
        }));
    }

    /// How far the subject is below its peak.
    pub(super) fn lost_lately(&self, subject: &Subject) -> usize {
        let recent = self.0.iter().filter(|it| it.subject == *subject && it.at.elapsed() < WINDOW);
        recent.fold(0, |sum, it| sum.saturating_add_signed(it.lost))
    }

    /// A deletion that goes on must not get another share with each window.
    pub(super) fn prolong(&mut self, subject: &Subject) {
        let lost = self.lost_lately(subject);
        self.forget(subject);
        self.record(subject, lost.cast_signed());
    }

    /// Becomes `later`, but for one subject.
    pub fn take_over(&mut self, mut later: Self, except: &Subject) {
        later.forget(except);
        self.0.retain(|it| it.subject == *except);
        self.0.extend(later.0);
    }

    pub(super) fn forget(&mut self, subject: &Subject) {
        self.0.retain(|it| it.subject != *subject);
    }
}
