//! Taking a server's notices, and sending revocations ahead. It changes no mirror, so it can go on
//! while another thread makes a generation of them.

use std::mem;
use std::time::{Duration, Instant};

use anyhow::{Error, Result};
use nsscache_net::Failure;

use super::mirrors::Mirrors;
use super::notice::Notice;
use super::subscription::Subscription;
use crate::source::ldap::session::Session;
use crate::source::revoked::{MAX_AHEAD, SendAhead};

/// A burst is over after this long with no notice, and is cut off after the longer time.
const QUIET_TIME: Duration = Duration::from_millis(200);
const LONGEST_BURST: Duration = Duration::from_secs(2);

/// With several servers, each is listened to for this long before the next.
const LISTENING_TIME: Duration = Duration::from_millis(250);

/// The end of a generation is noticed within this.
const BRIEFLY: Duration = Duration::from_millis(50);

/// Marks a follower's failure that may soon pass, and says what it was doing.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unreachable(pub(crate) String);

pub struct Listener<'a> {
    uri: String,
    pub(super) session: Session<'a>,
    pub(super) subscription: Subscription,
    /// What has come while a generation was being written.
    waiting: Vec<Notice>,
    /// It comes with what starts this directory's origins in the ledger.
    pub ahead: Option<(SendAhead<'a>, String)>,
}

impl<'a> Listener<'a> {
    pub(super) fn new(uri: &str, session: Session<'a>, subscription: Subscription) -> Self {
        Self { uri: uri.into(), session, subscription, waiting: Vec::new(), ahead: None }
    }

    /// Sends revocations ahead for a moment, and leaves all else for later.
    pub fn listen(&mut self, mirrors: &Mirrors<'_>) -> Result<()> {
        self.restart_limits();
        let notices = self.next(mirrors, BRIEFLY)?;
        self.waiting.extend(notices);
        Ok(())
    }

    pub(super) fn collect_burst(&mut self, mirrors: &Mirrors<'_>) -> Result<Vec<Notice>> {
        self.restart_limits();
        let mut all = mem::take(&mut self.waiting);
        if all.is_empty() {
            all = self.next(mirrors, LISTENING_TIME)?;
        }
        let (start, mut last) = (Instant::now(), Instant::now());
        while !all.is_empty() && last.elapsed() < QUIET_TIME && start.elapsed() < LONGEST_BURST {
            let more = self.next(mirrors, QUIET_TIME)?;
            if !more.is_empty() {
                last = Instant::now();
            }
            all.extend(more);
        }
        Ok(all)
    }

    /// The notices of all changes until now.
    pub(super) fn flush(
        &mut self,
        mirrors: &Mirrors<'_>,
        patience: Duration,
    ) -> Result<Vec<Notice>, Failure> {
        let last = self.subscription.flush(&mut self.session, patience)?;
        self.look_ahead(mirrors, &last)?;
        Ok(mem::take(&mut self.waiting).into_iter().chain(last).collect())
    }

    /// What comes next has the limits of a whole run.
    pub(super) fn restart_limits(&mut self) {
        self.session.bounds.restart();
        self.session.set_timeout(None);
    }

    pub(super) fn explain(&self, failure: Failure) -> Error {
        match (failure, format!("following {}", self.uri)) {
            (Failure::Temporary(error, _), doing) => error.context(Unreachable(doing)),
            (Failure::OfThisServer(it) | Failure::Permanent(it), doing) => it.context(doing),
        }
    }

    fn next(&mut self, mirrors: &Mirrors<'_>, limit: Duration) -> Result<Vec<Notice>> {
        let notices = self.subscription.next(&mut self.session, limit);
        let notices = notices.and_then(|it| self.look_ahead(mirrors, &it).map(|()| it));
        notices.map_err(|failure| self.explain(failure))
    }

    fn look_ahead(&mut self, mirrors: &Mirrors<'_>, notices: &[Notice]) -> Result<(), Failure> {
        let Some((send, tag)) = self.ahead.as_ref().filter(|_| !notices.is_empty()) else {
            return Ok(());
        };
        self.session.set_timeout(None);
        let mut all = Vec::new();
        for notice in notices.iter().take(MAX_AHEAD) {
            for mirror in &mirrors.read {
                all.extend(mirror.revoked_by(&mut self.session, notice)?);
            }
        }
        all.iter_mut().for_each(|it| it.origin = [tag.as_bytes(), &it.origin].concat());
        if !all.is_empty() {
            send(all);
        }
        Ok(())
    }
}
