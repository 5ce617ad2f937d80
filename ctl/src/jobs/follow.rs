//! `sync --follow`: a generation for each burst of changes, for as long as the process lives.

use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use nsscache_common::{Place, Stamp};
use nsscache_node::state::lock::Locked;
use nsscache_sync::{Bounds, Follower, Unreachable};

use super::sync::{Carried, Request, Setup};
use crate::report::console::{Console, Repeats};
use crate::report::output::{warn, warning};
use crate::service::{jittered, return_freed_texts};

/// Between attempts to reach a server: the first, which doubles up to the last.
const FIRST_PAUSE: Duration = Duration::from_millis(500);
const LAST_PAUSE: Duration = Duration::from_secs(10);

/// After another sync has had the lock.
const LOCK_PAUSE: Duration = Duration::from_secs(1);

/// A heartbeat does not look at Secrets, so only a run puts one right.
const SECRETS_PERIOD: Duration = Duration::from_secs(300);

pub struct Following<'a> {
    request: Request<'a>,
    /// Between polls of a server that tells of no changes, and after a fault that will not pass.
    period: Duration,
    carried: Carried,
    repeats: Repeats,
    policy_warnings: Repeats,
    last_failure: Option<String>,
    has_said_that_it_polls: bool,
}

impl<'a> Following<'a> {
    pub fn new(request: Request<'a>, period: Duration) -> Self {
        let (carried, repeats, policy_warnings, last_failure) = Default::default();
        Self {
            request,
            period,
            carried,
            repeats,
            policy_warnings,
            last_failure,
            has_said_that_it_polls: false,
        }
    }

    pub fn run(mut self) -> ! {
        return_freed_texts();
        let mut pause = FIRST_PAUSE;
        loop {
            let start = Instant::now();
            let Err(error) = self.until_reread() else { continue };
            self.report(Err(&error));
            self.repeats.next_round();
            if start.elapsed() > LAST_PAUSE {
                pause = FIRST_PAUSE;
            }
            // Quick attempts with a wrong password would lock the account.
            sleep(jittered(if error.is::<Unreachable>() { pause } else { self.period }));
            pause = LAST_PAUSE.min(pause * 2);
        }
    }

    /// Reads the configuration and the whole directory, and follows it until that is due again.
    fn until_reread(&mut self) -> Result<()> {
        self.carried.forget_feed();
        // Also while the directory is down. It has warned of any fault.
        let _ = self.publish_policy();
        let console = Console::new(self.request.detail, self.repeats.clone());
        let config_stamp = stamp(&self.request.config);
        let setup =
            self.request.set_up(&console).inspect_err(|it| self.request.audit_failure(it))?;
        self.follow(&setup, config_stamp, console).inspect_err(|error| {
            self.request.audit_failure(error);
            // The error itself is what is reported.
            let _ = self.request.recorder(&setup).record(Err(error));
        })
    }

    fn follow(
        &mut self,
        setup: &Setup,
        config_stamp: Option<Stamp>,
        console: Console,
    ) -> Result<()> {
        let Setup { config, maps, .. } = setup;
        let (bounds, heartbeat) = (Bounds::read(config)?, config.heartbeat()?);
        let period = jittered(config.reread_period()?);
        self.carried.start_from_the_files(setup)?;
        let merged_stamps = || Vec::from_iter(config.merged.iter().map(|it| stamp(&it.path)));
        let (stamps, copies) = ((config_stamp, merged_stamps()), self.request.copies(setup));
        let started = Follower::start(config, maps, &bounds, &copies, self.period, &console)?;
        drop(console);
        let end = Instant::now() + period;
        let mut follower = match started {
            Ok(follower) => follower,
            Err(why) => {
                self.poll(&why, end);
                return Ok(());
            }
        };
        let (mut is_due, mut last_run) = (true, Instant::now());
        loop {
            let policy = self.publish_policy();
            let outcome = if is_due {
                last_run = Instant::now();
                self.write(setup, &follower).map(|()| true)
            } else {
                self.request.renew(setup, &mut self.carried, follower.read_at())
            };
            let is_locked = outcome.as_ref().is_err_and(|error| error.is::<Locked>());
            if !is_locked {
                let policy =
                    if outcome.is_ok() { self.request.note_policy(setup, policy) } else { Ok(()) };
                self.restore_the_guards_if_written();
                self.report(outcome.as_ref().and(policy.as_ref()).copied());
            }
            let limit = if is_locked { LOCK_PAUSE } else { heartbeat };
            let console = Console::new(self.request.detail, self.repeats.clone());
            is_due = follower
                .wait(limit.min(end.saturating_duration_since(Instant::now())), &console)?
                || outcome.is_err()
                || (self.request.publish.is_some() && last_run.elapsed() >= SECRETS_PERIOD);
            // Another run may know better than our copy, and we must not undo its revocation.
            let is_overtaken = matches!(outcome, Ok(false)) || self.carried.is_overtaken(setup);
            if is_overtaken
                || Instant::now() >= end
                || (stamp(&self.request.config), merged_stamps()) != stamps
            {
                return Ok(());
            }
        }
    }

    fn publish_policy(&mut self) -> Result<()> {
        let warn = |message: &str| {
            if self.policy_warnings.is_news(message) {
                warning(message);
            }
        };
        let published = self.request.publish_policy(&mut self.carried, &warn);
        self.policy_warnings.next_round();
        published
    }

    fn write(&mut self, setup: &Setup, follower: &Follower<'_>) -> Result<()> {
        let console = Console::new(self.request.detail, self.repeats.clone());
        let outcome =
            self.request.write(setup, &mut self.carried, &console, &|| follower.snapshot(&console));
        self.request.audit(console, &outcome);
        self.repeats.next_round();
        outcome
    }

    fn poll(&mut self, why: &str, end: Instant) {
        if !std::mem::replace(&mut self.has_said_that_it_polls, true) {
            let period = humantime::format_duration(self.period);
            warning(&format!("{why}; reading all of it every {period} instead"));
        }
        loop {
            let outcome = self.request.run_with(&mut self.carried, self.repeats.clone());
            self.repeats.next_round();
            self.restore_the_guards_if_written();
            self.report(outcome.as_ref().copied());
            sleep(jittered(self.period));
            if Instant::now() >= end {
                return;
            }
        }
    }

    /// Whatever lifts a guard ends once the maps have been written.
    fn restore_the_guards_if_written(&mut self) {
        if self.carried.has_written() {
            let Request { force_write, force_lock, allow_removed, .. } = &mut self.request;
            (*force_write, *force_lock, *allow_removed) = (false, false, 0);
        }
    }

    /// A failure that goes on is told once.
    fn report(&mut self, outcome: Result<(), &anyhow::Error>) {
        let failure = outcome.err().map(|error| format!("{error:#}"));
        match (&failure, &self.last_failure) {
            (Some(new), old) if old.as_ref() != Some(new) => warn!("nsscachectl: {new}"),
            (None, Some(_)) => warn!("nsscachectl: in step with the directory again"),
            _ => {}
        }
        self.last_failure = failure;
    }
}

fn stamp(file: &Path) -> Option<Stamp> {
    Stamp::at(Place::file(file)).ok()
}
